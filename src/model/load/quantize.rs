//! Quantizing a model, and giving it more bits if it takes that badly.

use std::ops::Range;

use crate::compute::Arena;
use crate::compute::cpu::{Cpu, OnDemand, Pending};
use crate::compute::packed::Layout;
use crate::model::transformer::Transformer;
use crate::model::weights::{InFiles, InMemory, Role};
use crate::model::{Quant, Row, Spec, divergence};
use crate::task::{Cancel, Cancelled, Progress, Stage};
use crate::text::TokenId;

/// The tokens on which the result is compared with the stored weights.
const CHECKED_TOKENS: usize = 64;
/// Of the later tokens, every so many go through the last layer too. All their logits would be large, and of no use.
const OUTPUT_SAMPLING: usize = 8;

/// How many bits each matrix gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plan {
    Q4,
    /// Eight bits for the sensitive matrices too.
    Mixed,
    Q8,
    Stored,
}

impl Plan {
    pub fn first_for(quant: Quant) -> Self {
        match quant {
            Quant::Q4 => Self::Q4,
            Quant::Q8 | Quant::Auto => Self::Q8,
            Quant::Stored => Self::Stored,
        }
    }

    pub fn layout(self, role: Role) -> Option<Layout> {
        match (self, role) {
            (Self::Stored, _) => None,
            (Self::Q4, Role::Plain | Role::Sensitive) | (Self::Mixed, Role::Plain) => Some(Layout::Q4),
            _ => Some(Layout::Q8),
        }
    }

    /// In nats on the calibration text: several times what is usual.
    fn greatest_divergence(self) -> f64 {
        if self == Self::Q4 { 0.25 } else { 0.03 }
    }

    fn next(self) -> Self {
        match self {
            Self::Q4 => Self::Mixed,
            Self::Mixed => Self::Q8,
            Self::Q8 | Self::Stored => Self::Stored,
        }
    }
}

pub struct Packer<'a> {
    pub spec: &'a Spec,
    pub stored: &'a InFiles,
    pub cpu: &'a mut Cpu,
    pub cancel: &'a Cancel,
    pub progress: &'a mut dyn FnMut(Progress),
}

impl Packer<'_> {
    pub fn keep_as_stored(&mut self) -> Result<InMemory, Cancelled> {
        let (stored, cancel) = (self.stored.clone(), self.cancel);
        let weights =
            self.with_backend(0..100, |mut backend| stored.map(|stack, _| backend.pack(Pending::new(stack, None))));
        cancel.check().map(|()| weights)
    }

    /// Packs by the `asked` plan, or by the first more generous one that keeps close to the stored weights on `tokens`.
    pub fn quantize(&mut self, asked: Plan, tokens: &[TokenId]) -> Result<InMemory, Cancelled> {
        let checked = CHECKED_TOKENS.min(tokens.len());
        let mut rows = Row::run(0, 0, tokens, 0);
        rows.iter_mut()
            .for_each(|row| row.needs_logits = row.position < checked || row.position % OUTPUT_SAMPLING == 0);
        let (reference, ()) = self.pass(Plan::Stored, &rows[..checked], 0..20, |_| ())?;
        let mut plan = asked;
        while plan != Plan::Stored {
            let (logits, weights) =
                self.pass(plan, &rows, 20..100, |Transformer { mut backend, weights, .. }| {
                    weights.map(|matrix, _| backend.pack(matrix))
                })?;
            // The first token is left out: models use it as a place to rest attention, and predict little from it.
            let pairs = reference.chunks(self.spec.vocabulary).zip(logits.chunks(self.spec.vocabulary)).skip(1);
            let mean = pairs.map(|(reference, logits)| divergence(reference, logits)).sum::<f64>() / checked as f64;
            if mean <= asked.greatest_divergence() {
                return Ok(weights);
            }
            plan = plan.next();
        }
        self.keep_as_stored()
    }

    /// Runs `rows` while packing by `plan`. Returns their logits, and what `then` makes of the transformer.
    fn pass<T>(
        &mut self,
        plan: Plan,
        rows: &[Row],
        percent: Range<u64>,
        then: impl FnOnce(Transformer<OnDemand>) -> T,
    ) -> Result<(Vec<f32>, T), Cancelled> {
        let (spec, cancel) = (self.spec.clone(), self.cancel);
        let weights = self.stored.clone().map(|stack, role| Pending::new(stack, plan.layout(role)));
        self.with_backend(percent, |backend| {
            let (mut transformer, mut logits) = (Transformer::new(spec, backend, weights), Vec::new());
            transformer.forward(rows, cancel, &mut logits)?;
            let made = then(transformer);
            cancel.check().map(|()| (logits, made))
        })
    }

    /// Going once through the weights takes the progress through `percent`.
    fn with_backend<T>(&mut self, percent: Range<u64>, work: impl FnOnce(OnDemand) -> T) -> T {
        let (parameters, mut packed) = (self.spec.parameters(), 0);
        let on_packed = &mut |weights| {
            packed += weights as u64;
            let done = percent.start + (percent.end - percent.start) * packed / parameters;
            (self.progress)(Progress { stage: Stage::Loading, done, total: 100 });
        };
        work(OnDemand { cpu: self.cpu, arena: Arena::default(), on_packed })
    }
}
