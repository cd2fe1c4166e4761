//! The values that each setting accepts, whether from a flag, a variable, the config file or the screen.
//!
//! An error says what was expected; the caller adds which setting, and where it came from.

use std::ops::RangeBounds;
use std::str::FromStr;

use bytesize::ByteSize;
use clap::ValueEnum;

use crate::files::with_line_feeds;
use crate::service::Speculation;

fn within<T: FromStr + PartialOrd>(text: &str, range: impl RangeBounds<T>, expected: &str) -> Result<T, String> {
    text.trim().parse().ok().filter(|value| range.contains(value)).ok_or_else(|| format!("expected {expected}"))
}

pub fn temperature(text: &str) -> Result<f32, String> {
    within(text, 0.0..=f32::MAX, "a number, 0 or more")
}

/// Top-p and min-p.
pub fn probability(text: &str) -> Result<f32, String> {
    within(text, 0.0..=1.0, "a number from 0 to 1")
}

pub fn top_k(text: &str) -> Result<usize, String> {
    within(text, .., "a whole number, or 0 for no limit")
}

pub fn repeat_penalty(text: &str) -> Result<f32, String> {
    within(text, 0.1..=10.0, "a number from 0.1 to 10, where 1 is no penalty")
}

/// The presence and frequency penalties.
pub fn penalty(text: &str) -> Result<f32, String> {
    within(text, -2.0..=2.0, "a number from -2 to 2, where 0 is no penalty")
}

pub fn seed(text: &str) -> Result<u64, String> {
    within(text, .., "a whole number from 0 to 2^64 - 1")
}

/// The length of a context or a reply.
pub fn tokens(text: &str) -> Result<usize, String> {
    within(text, 1..=1 << 30, "a whole number of tokens, from 1 to 2^30")
}

pub fn threads(text: &str) -> Result<usize, String> {
    within(text, 1..=1024, "a whole number from 1 to 1024")
}

pub fn seconds(text: &str) -> Result<u64, String> {
    within(text, 1..=86_400, "a whole number of seconds, from 1 to 86400")
}

pub fn bytes(text: &str) -> Result<u64, String> {
    within(text, .., "a size such as \"500 MB\" or \"4 GB\", or 0 for none").map(|ByteSize(bytes)| bytes)
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text {
        "on" | "true" => Ok(true),
        "off" | "false" => Ok(false),
        _ => Err("expected on or off".into()),
    }
}

pub fn not_empty(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("expected some text".into()) } else { Ok(text.into()) }
}

/// Cleans up an argument that may be a file's text, as in `--system "$(cat prompt.txt)"`. The shell
/// removes the last line feed, but leaves carriage returns and a byte-order mark.
pub fn prose(text: &str) -> Result<String, String> {
    Ok(with_line_feeds(text.trim_start_matches('\u{feff}').trim_end_matches('\r')))
}

pub fn choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text, true).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        format!("expected one of {}", names.join(", "))
    })
}

pub fn draft(text: &str) -> Result<Speculation, String> {
    Ok(match text.trim().to_lowercase().as_str() {
        "auto" | "on" | "true" => Speculation::Auto,
        "off" | "false" => Speculation::Off,
        "lookup" => Speculation::Lookup,
        _ => Speculation::Model(not_empty(text)?),
    })
}
