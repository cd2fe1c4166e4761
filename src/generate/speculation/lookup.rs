//! N-gram lookup: proposes the token that followed the same tokens earlier in the conversation.

use crate::text::TokenId;

/// Matches are counted up to this length and this number, beyond which they predict no better.
const LONGEST: usize = 32;
const MOST_VOTES: usize = 16;

/// The longest earlier matches of the end of the text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NgramMatch {
    /// The token that followed the latest match.
    pub token: TokenId,
    pub length: usize,
    matches: usize,
    /// How many of the matches were followed by that token.
    agreeing: usize,
}

impl NgramMatch {
    /// A scan takes microseconds, so there is no index to keep up.
    pub fn find(ids: &[TokenId]) -> Option<Self> {
        let (last, earlier) = ids.split_last()?;
        let mut best: Option<Self> = None;
        for (end, _) in earlier.iter().enumerate().rev().filter(|&(_, id)| id == last) {
            let pairs = ids[..=end].iter().rev().zip(ids.iter().rev());
            let length = pairs.take(LONGEST).take_while(|(then, now)| then == now).count();
            let token = ids[end + 1];
            best.take_if(|best| length > best.length);
            let best = best.get_or_insert(Self { token, length, matches: 0, agreeing: 0 });
            if best.matches < MOST_VOTES && length == best.length {
                best.matches += 1;
                best.agreeing += usize::from(token == best.token);
            } else if best.matches == MOST_VOTES && best.length == LONGEST {
                break;
            }
        }
        best
    }

    /// Estimates the probability that the token is accepted. Each match has a vote, and some votes
    /// go to an unseen token. In ordinary chat, a single match of one token is right a sixth of the
    /// time, and one of six tokens two thirds of the time.
    pub fn chance(self) -> f64 {
        self.agreeing as f64 / (self.matches as f64 + 6.0 / (self.length as f64).powf(1.4))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_match_wins_and_then_the_latest() {
        let find = |ids| NgramMatch::find(ids).map(|ngram| (ngram.token, ngram.length, ngram.agreeing, ngram.matches));
        assert_eq!(find(&[1, 2, 7, 2, 8, 1, 2]), Some((7, 2, 1, 1)));
        assert_eq!(find(&[2, 8, 3, 2, 7, 2, 8, 2]), Some((8, 1, 2, 3)));
        assert_eq!(find(&[5; 100]), Some((5, LONGEST, MOST_VOTES, MOST_VOTES)));
        assert_eq!([&[][..], &[1], &[1, 2, 3]].map(find), [None; 3]);
    }
}
