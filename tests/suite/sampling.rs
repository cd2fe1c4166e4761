//! The sampler against the definition of its settings, worked out the slow way.

use llamatty::generate::{BrokenLogits, Llama2cSampler, Sampler, Sampling};

const OFF: Sampling = Sampling {
    temperature: 1.0,
    top_p: 1.0,
    top_k: 0,
    min_p: 0.0,
    repeat_penalty: 1.0,
    presence_penalty: 0.0,
    frequency_penalty: 0.0,
};

/// Each token's chance of being drawn, by a full sort in f64 and in the order of transformers' logits processors.
fn distribution(logits: &[f32], sampling: &Sampling) -> Vec<f64> {
    let mut order: Vec<usize> = (0..logits.len()).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let best = logits[order[0]];
    let weight = |id: &usize| (f64::from(logits[*id] - best) / f64::from(sampling.temperature)).exp();
    if sampling.top_k > 0 {
        order.truncate(sampling.top_k);
    }
    let mut wanted = f64::from(sampling.top_p) * order.iter().map(weight).sum::<f64>();
    order.retain(|id| {
        let keep = wanted > 0.0 || sampling.top_p == 1.0;
        wanted -= weight(id);
        keep && weight(id) >= f64::from(sampling.min_p)
    });
    let total: f64 = order.iter().map(weight).sum();
    let mut chances = vec![0.0; logits.len()];
    order.iter().for_each(|id| chances[*id] = weight(id) / total);
    chances
}

fn random_logits(random: &mut fastrand::Rng, count: usize, spread: f32) -> Vec<f32> {
    (0..count).map(|_| random.f32().powi(4) * spread - 3.0).collect()
}

fn random_sampling(random: &mut fastrand::Rng) -> Sampling {
    Sampling {
        temperature: random.choice([0.05, 0.7, 1.0, 2.5]).unwrap(),
        top_p: random.choice([0.013, 0.51, 0.9, 0.99, 1.0]).unwrap(),
        top_k: random.choice([0, 0, 1, 5, 40, 5000]).unwrap(),
        min_p: random.choice([0.0, 0.0, 0.1]).unwrap(),
        ..OFF
    }
}

#[test]
fn draws_follow_the_distribution_that_the_settings_define() {
    const DRAWS: usize = 4000;
    let logits = random_logits(&mut fastrand::Rng::with_seed(1), 24, 3.0);
    let all = Sampling { temperature: 1.6, top_k: 14, top_p: 0.9, min_p: 0.3, ..OFF };
    for sampling in [OFF, Sampling::default(), Sampling { top_k: 6, ..OFF }, Sampling { min_p: 0.2, ..OFF }, all] {
        let mut counts = vec![0.0; logits.len()];
        // Neighbouring seeds and places are what real use has, and what a weak hash would fail on.
        for draw in 0..DRAWS {
            let (id, _) = Sampler::new(draw as u64 / 50).draw(&logits, &sampling, &[], draw % 50).unwrap();
            counts[id as usize] += 1.0;
        }
        let (mut chi_squared, mut freedom) = (0.0, -1.0f64);
        for (count, chance) in counts.into_iter().zip(distribution(&logits, &sampling)) {
            assert_eq!(count > 0.0, chance > 0.0, "{sampling:?}");
            if chance > 0.0 {
                let expected = chance * DRAWS as f64;
                chi_squared += (count - expected).powi(2) / expected;
                freedom += 1.0;
            }
        }
        assert!(chi_squared < freedom + 4.0 * (2.0 * freedom).sqrt(), "{chi_squared} on {freedom}: {sampling:?}");
    }
}

/// A token's noise is its own, so cutting the candidates must equal masking the losers by hand.
#[test]
fn the_cuts_keep_exactly_the_tokens_of_their_definition() {
    let mut random = fastrand::Rng::with_seed(2);
    for case in 0..400 {
        let (count, spread) = (random.usize(1..700), random.choice([0.5, 8.0, 80.0]).unwrap());
        let (logits, sampling) = (random_logits(&mut random, count, spread), random_sampling(&mut random));
        let chances = distribution(&logits, &sampling);
        let mask = |(&logit, &chance)| if chance > 0.0 { logit } else { f32::NEG_INFINITY };
        let masked: Vec<f32> = logits.iter().zip(&chances).map(mask).collect();
        let uncut = Sampling { temperature: sampling.temperature, ..OFF };
        let draw = |logits, sampling| Sampler::new(case).draw(logits, sampling, &[], 0).unwrap().0;
        assert_eq!(draw(&logits, &sampling), draw(&masked, &uncut), "case {case}: {sampling:?}");
    }
}

#[test]
fn logprobs_redraw_the_distribution_under_other_settings() {
    let mut random = fastrand::Rng::with_seed(3);
    for case in 0..60 {
        let mut logits = random_logits(&mut random, 1000, 6.0);
        logits.iter_mut().take(6).for_each(|logit| *logit += 9.0);
        let (id, logprobs) = Sampler::new(case).draw(&logits, &Sampling { temperature: 4.0, ..OFF }, &[], 0).unwrap();
        assert!(logprobs.top.iter().any(|alternative| alternative.id == id));
        assert!(logprobs.top.is_sorted_by(|a, b| a.logprob >= b.logprob));
        assert_eq!(logprobs.top.len() + logprobs.rest.iter().map(|bin| bin.1 as usize).sum::<usize>(), logits.len());

        let sampling = random_sampling(&mut random);
        let (plain, cut) = (distribution(&logits, &OFF), distribution(&logits, &sampling));
        let tempered = distribution(&logits, &Sampling { temperature: sampling.temperature, ..OFF });
        for (alternative, chance) in logprobs.top.iter().zip(logprobs.chances(&sampling)).take(10) {
            let id = alternative.id as usize;
            assert!((f64::from(alternative.logprob) - plain[id].ln()).abs() < 1e-3);
            assert!((f64::from(chance.probability) - tempered[id]).abs() < 2e-3, "{sampling:?}");
            assert_eq!(chance.survives, cut[id] > 0.0, "case {case}: {sampling:?}");
        }
    }
}

#[test]
fn one_candidate_always_stays() {
    let draw = |logits: &[f32], sampling| Sampler::new(7).draw(logits, &sampling, &[], 0).unwrap().0;
    assert_eq!(draw(&[2.0; 4], Sampling { top_p: 0.1, ..OFF }), 0);
    assert_eq!(Llama2cSampler::new(1.0, 0.1, 7).draw(&[2.0; 4]), Ok(0));
    let logits = [-1.0, 3.0, 2.9, f32::NEG_INFINITY];
    for temperature in [0.0, -0.0, 1e-45, 1e-9] {
        assert_eq!(draw(&logits, Sampling { temperature, ..Sampling::default() }), 1);
        assert_eq!(Llama2cSampler::new(temperature, 0.9, 7).draw(&logits), Ok(1));
    }
    assert_eq!(draw(&logits, Sampling { top_p: 0.0, ..OFF }), 1);
    assert_eq!(draw(&logits, Sampling { min_p: 1.0, ..OFF }), 1);
    assert!(draw(&logits, Sampling { temperature: f32::MAX, ..OFF }) < 3);
}

#[test]
fn logits_that_are_no_numbers_are_an_error() {
    for (place, broken) in [(0, f32::NAN), (20, f32::NAN), (39, f32::NAN), (5, f32::INFINITY)] {
        let mut logits = [0.5; 40];
        logits[place] = broken;
        assert_eq!(Sampler::new(1).draw(&logits, &OFF, &[], 0), Err(BrokenLogits));
        assert_eq!(Llama2cSampler::new(0.0, 0.9, 1).draw(&logits), Err(BrokenLogits));
    }
}

#[test]
fn the_repeat_penalty_counts_each_recent_token_once() {
    let greedy = Sampling { temperature: 0.0, repeat_penalty: 2.0, ..OFF };
    let draw = |logits: &[f32], history: &[u32]| Sampler::new(1).draw(logits, &greedy, history, 0).unwrap().0;
    assert_eq!(draw(&[4.0, 3.0], &[0]), 1);
    assert_eq!(draw(&[4.0, 1.5], &[0, 0, 0]), 0);
    assert_eq!(draw(&[-2.0, -3.0], &[0]), 1);
    assert_eq!(draw(&[4.0, 3.0, 0.0], &[&[0][..], &[2; 64]].concat()), 0);
}

/// OpenAI's formula is `logit - count * frequency - (count > 0) * presence`, and vLLM applies it after the repeat penalty.
#[test]
fn the_presence_and_frequency_penalties_count_the_whole_reply_and_none_of_the_prompt() {
    let sampling = Sampling { repeat_penalty: 2.0, presence_penalty: 0.5, frequency_penalty: 0.25, ..OFF };
    let prompt = [0, 0, 1];
    // Token 9 has no logit, and pushes all but token 3 out of the repeat penalty's window.
    let reply = [&[1, 2, 2, 2][..], &[9; 64], &[3, 3]].concat();
    let history = [&prompt[..], &reply].concat();
    let (_, logprobs) = Sampler::new(1).draw(&[4.0; 5], &sampling, &history, reply.len()).unwrap();
    let logprob = |id| logprobs.top.iter().find(|alternative| alternative.id == id).unwrap().logprob;
    for (id, logit) in [(0, 4.0), (1, 3.25), (2, 2.75), (3, 1.0)] {
        assert!((logprob(id) - logprob(4) - (logit - 4.0)).abs() < 1e-4, "token {id}");
    }
}

#[test]
fn sampling_that_was_stored_without_those_penalties_loads_with_them_off() {
    let stored = r#"{"temperature":1.0,"top_p":1.0,"top_k":0,"min_p":0.0,"repeat_penalty":1.0}"#;
    assert_eq!(serde_json::from_str::<Sampling>(stored).unwrap(), OFF);
    let penalized = Sampling { presence_penalty: 1.5, frequency_penalty: -0.5, ..OFF };
    assert_eq!(serde_json::from_value::<Sampling>(serde_json::json!(penalized)).unwrap(), penalized);
}

#[test]
fn a_setting_out_of_range_is_named() {
    let message = |sampling: Sampling| sampling.validate().unwrap_err().to_string();
    assert_eq!(message(Sampling { top_p: 1.5, ..OFF }), "top-p must be from 0 to 1, not 1.5");
    assert!(message(Sampling { temperature: f32::NAN, ..OFF }).starts_with("temperature"));
    assert!(message(Sampling { repeat_penalty: 0.0, ..OFF }).starts_with("repeat-penalty"));
    assert!(message(Sampling { presence_penalty: 2.5, ..OFF }).starts_with("presence-penalty"));
    assert!(message(Sampling { frequency_penalty: -2.5, ..OFF }).starts_with("frequency-penalty"));
}
