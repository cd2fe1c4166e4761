//! Drafts from the conversation itself: what followed the same words before.

use crate::text::TokenId;

/// A longer match says no more, and neither do more matches of one length.
const LONGEST: usize = 32;
const MOST_VOTES: usize = 16;

/// The earlier places where the text ended most like it does now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NgramMatch {
    /// What came next at the latest of them.
    pub token: TokenId,
    pub length: usize,
    places: usize,
    /// Those at which the same came next.
    agreeing: usize,
}

impl NgramMatch {
    /// A scan takes microseconds, so there is no index to keep up.
    pub fn find(ids: &[TokenId]) -> Option<Self> {
        let (last, earlier) = ids.split_last()?;
        let mut best: Option<Self> = None;
        for (end, _) in earlier.iter().enumerate().rev().filter(|&(_, id)| id == last) {
            let pairs = ids[..=end].iter().rev().zip(ids.iter().rev());
            let (length, token) = (pairs.take(LONGEST).take_while(|(then, now)| then == now).count(), ids[end + 1]);
            best.take_if(|best| length > best.length);
            let best = best.get_or_insert(Self { token, length, places: 0, agreeing: 0 });
            if best.places < MOST_VOTES && length == best.length {
                best.places += 1;
                best.agreeing += usize::from(token == best.token);
            } else if best.places == MOST_VOTES && best.length == LONGEST {
                break;
            }
        }
        best
    }

    /// Each place has a vote, and so has something new. In ordinary chat, a lone match of one token goes on a sixth of
    /// the time, and one of six tokens two thirds.
    pub fn chance(self) -> f64 {
        self.agreeing as f64 / (self.places as f64 + 6.0 / (self.length as f64).powf(1.4))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_match_wins_and_then_the_latest() {
        let find = |ids| NgramMatch::find(ids).map(|ngram| (ngram.token, ngram.length, ngram.agreeing, ngram.places));
        assert_eq!(find(&[1, 2, 7, 2, 8, 1, 2]), Some((7, 2, 1, 1)));
        assert_eq!(find(&[2, 8, 3, 2, 7, 2, 8, 2]), Some((8, 1, 2, 3)));
        assert_eq!(find(&[5; 100]), Some((5, LONGEST, MOST_VOTES, MOST_VOTES)));
        assert_eq!([&[][..], &[1], &[1, 2, 3]].map(find), [None; 3]);
    }
}
