//! Finds a request that a server accepts. There is one rule: a setting that it refuses is left out.
//!
//! If a refusal names one setting, that setting is taken as the cause. Otherwise trial requests find the cause, so this
//! does not depend on how a server words its errors.

use serde_json::Value;

use super::fault::{Fault, Refusal};
use super::request::{ChatRequest, RequestOption};
use super::setting::Setting;

const LIMITS: [Setting; 2] = [Setting::MaxTokens, Setting::MaxCompletionTokens];

pub struct Accepted<T> {
    pub answer: T,
    /// The settings that the server refused. Those that were left out from the start are not among them.
    pub refused: Vec<Setting>,
}

/// Each round leaves out one more setting, so the rounds are few. The response to a trial request is discarded.
pub fn negotiate<T>(
    request: &ChatRequest,
    mut left_out: Vec<Setting>,
    mut send: impl FnMut(&Value) -> Result<T, Fault>,
) -> Result<Accepted<T>, Fault> {
    let mut refused = Vec::new();
    loop {
        match send(&request.body(&left_out)) {
            Ok(answer) => return Ok(Accepted { answer, refused }),
            // vLLM and SGLang refuse a prompt that leaves no room for `max_tokens`, but accept it without a limit. This
            // depends on the prompt, so the limit is not recorded as refused.
            Err(Fault::PromptTooLong(_)) if request.sent(&left_out).any(|option| LIMITS.contains(&option.setting)) => {
                left_out.extend(LIMITS);
            }
            Err(Fault::Refused(refusal)) => {
                let setting = find_cause(request, &left_out, refusal, &mut send)?;
                left_out.push(setting);
                refused.push(setting);
            }
            Err(fault) => return Err(fault),
        }
    }
}

/// The setting that caused a refusal, or the fault to report if none did.
fn find_cause<T>(
    request: &ChatRequest,
    left_out: &[Setting],
    refusal: Refusal,
    send: &mut impl FnMut(&Value) -> Result<T, Fault>,
) -> Result<Setting, Fault> {
    let named = named_by(&refusal, request.sent(left_out).collect());
    if let [only] = named[..] {
        return Ok(only);
    }
    // A trial without streaming would have to wait for a whole reply.
    let mut suspects: Vec<_> = request.options.iter().map(|option| option.setting).collect();
    suspects.retain(|setting| *setting != Setting::Stream && !left_out.contains(setting));
    if named.is_empty() {
        if !refusal.blames_request() || suspects.is_empty() {
            return Err(Fault::Refused(refusal));
        }
        // If the conversation alone is refused too, no setting is to blame.
        send(&request.body(&[left_out, &suspects].concat()))?;
    }
    suspects.sort_by_key(|setting| !named.contains(setting));
    let mut trial = left_out.to_vec();
    for setting in suspects {
        trial.push(setting);
        match send(&request.body(&trial)) {
            Ok(_) => return Ok(setting),
            Err(Fault::Refused(again)) if again.may_concern_a_setting() => {}
            Err(Fault::PromptTooLong(_)) => {}
            Err(fault) => return Err(fault),
        }
    }
    Err(Fault::Refused(refusal))
}

fn named_by(refusal: &Refusal, sent: Vec<&RequestOption>) -> Vec<Setting> {
    if !refusal.may_concern_a_setting() {
        return Vec::new();
    }
    if let Some(option) = sent.iter().find(|option| option.has_field(&refusal.param)) {
        return vec![option.setting];
    }
    let words = refusal.words.to_lowercase().replace('-', "_");
    let settings = sent.iter().map(|option| option.setting);
    settings.filter(|setting| setting.stems().iter().any(|stem| words.contains(stem))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::service::ReplyRequest;
    use crate::service::remote::dialect::Dialect;

    const FIELDS: [&str; 11] = [
        "logprobs",
        "stream_options",
        "seed",
        "chat_template_kwargs",
        "min_p",
        "top_k",
        "repetition_penalty",
        "presence_penalty",
        "frequency_penalty",
        "top_p",
        "temperature",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn exactly_the_refused_fields_are_left_out_whatever_the_server_says(
            unsupported in prop::sample::subsequence(&FIELDS[..], 0..=FIELDS.len()).prop_shuffle(),
            manner in 0..4,
        ) {
            let reply = ReplyRequest { seed: 1, max_tokens: 9, think: Some(true), ..ReplyRequest::default() };
            let server = |body: &Value| {
                let Some(field) = unsupported.iter().find(|field| body.get(field).is_some()) else {
                    return Ok(body.clone());
                };
                let error = match manner {
                    0 => json!({"message": "No", "param": field}),
                    1 => json!({"message": format!("{field} is unknown")}),
                    2 => json!({"message": format!("Cannot read {body}")}),
                    _ => json!({"message": "No"}),
                };
                Err(Fault::refusal(400, None, &json!({"error": error}).to_string()))
            };
            let accepted = negotiate(&ChatRequest::new(&reply, "model", Dialect::Vllm), Vec::new(), server).unwrap();
            prop_assert_eq!(accepted.refused.len(), unsupported.len());
            for field in FIELDS {
                prop_assert_eq!(accepted.answer.get(field).is_none(), unsupported.contains(&field));
            }
        }
    }
}
