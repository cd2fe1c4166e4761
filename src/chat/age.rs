//! How long ago something was, as people say it.

use jiff::Timestamp;

/// Such as `5 min ago`. It needs no time zone, and takes at most 11 columns.
pub fn age(then: Timestamp, now: Timestamp) -> String {
    const DAY: i64 = 24 * 60;
    match now.duration_since(then).as_mins() {
        ..1 => "just now".into(),
        minutes @ 1..60 => format!("{minutes} min ago"),
        minutes @ 60..DAY => format!("{} h ago", minutes / 60),
        minutes if minutes < 2 * DAY => "1 day ago".into(),
        minutes if minutes < 31 * DAY => format!("{} days ago", minutes / DAY),
        _ => then.strftime("%F").to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_grows_with_the_age() {
        let after = |minutes: i64| age(Timestamp::UNIX_EPOCH, Timestamp::from_second(60 * minutes).unwrap());
        let expected = ["just now", "59 min ago", "1 h ago", "1 day ago", "30 days ago", "1970-01-01"];
        assert_eq!([-5, 59, 60, 1440, 43_200, 44_640].map(after), expected);
    }
}
