//! Comparing predictions.

pub fn log_sum_exp(logits: &[f32]) -> f64 {
    let greatest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    f64::from(greatest) + logits.iter().map(|logit| f64::from((logit - greatest).exp())).sum::<f64>().ln()
}

/// The KL divergence of one position's `logits` from the `reference`, in nats.
pub fn divergence(reference: &[f32], logits: &[f32]) -> f64 {
    let p_normalizer = log_sum_exp(reference);
    let q_normalizer = log_sum_exp(logits);
    let term = |(&p, &q): (&f32, &f32)| {
        let p = f64::from(p) - p_normalizer;
        let q = f64::from(q) - q_normalizer;
        f64::from((p as f32).exp()) * (p - q)
    };
    reference.iter().zip(logits).map(term).sum()
}
