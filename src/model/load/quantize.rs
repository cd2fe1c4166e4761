//! Quantizing a model, with more bits if its predictions would otherwise diverge too far.

use std::ops::Range;

use crate::compute::Arena;
use crate::compute::cpu::{Cpu, OnDemand, Pending};
use crate::compute::packed::{Layout, Packed};
use crate::limits::{OutOfMemory, check_limits};
use crate::model::source::repacked_bytes;
use crate::model::transformer::Transformer;
use crate::model::weights::{InFiles, InMemory, Role};
use crate::model::{LoadError, Quant, Row, Spec, divergence};
use crate::task::{Cancel, Progress, Stage};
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

    /// The KL divergence on the calibration text, in nats, above which a model gets more bits. It is several times
    /// what is usual.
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
    pub fn keep_as_stored(&mut self) -> Result<InMemory, LoadError> {
        let stored = self.stored.clone();
        let weights = self.with_backend(Plan::Stored, 0..100, |mut backend| {
            stored.try_map(|stack, _| backend.pack(Pending::new(stack, None)), Ok)
        })?;
        self.cancel.check()?;
        Ok(weights)
    }

    /// Packs by the `asked` plan, or by the first more generous one that keeps close to the stored weights on `tokens`.
    pub fn quantize(&mut self, asked: Plan, tokens: &[TokenId]) -> Result<InMemory, LoadError> {
        let checked = CHECKED_TOKENS.min(tokens.len());
        let mut rows = Row::run(0, 0, tokens, 0);
        rows.iter_mut()
            .for_each(|row| row.needs_logits = row.position < checked || row.position % OUTPUT_SAMPLING == 0);
        let (reference, ()) = self.pass(Plan::Stored, &rows[..checked], 0..20, |_| Ok(()))?;
        let mut plan = asked;
        while plan != Plan::Stored {
            let (logits, weights) =
                self.pass(plan, &rows, 20..100, |Transformer { mut backend, weights, .. }| {
                    weights.try_map(|matrix, _| backend.pack(matrix), Ok)
                })?;
            // The first token is left out: models use it as an attention sink, and predict little from it.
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
        then: impl FnOnce(Transformer<OnDemand>) -> Result<T, OutOfMemory>,
    ) -> Result<(Vec<f32>, T), LoadError> {
        let spec = self.spec.clone();
        let cancel = self.cancel;
        let weights = self.stored.clone().map(|stack, role| Pending::new(stack, plan.layout(role)));
        let matrix_bytes = match plan {
            // Each matrix is dropped as soon as it has been used.
            Plan::Stored => self.stored.matrices().map(repacked_bytes).max().unwrap_or(0),
            plan => self.packed_bytes(plan),
        };
        self.with_backend(plan, percent, |backend| {
            let mut transformer = Transformer::new(spec, backend, weights);
            let mut logits = Vec::new();
            let logit_rows = rows.iter().filter(|row| row.needs_logits).count();
            transformer.reserve(rows, logit_rows)?;
            // The buffers and the matrices both grow during the pass, so there must be room for them together.
            check_limits(transformer.buffer_bytes() as u64 + matrix_bytes)?;
            logits.reserve_exact(logit_rows * transformer.spec.vocabulary);
            transformer.forward(rows, cancel, &mut logits)?;
            transformer.backend.check()?;
            let made = then(transformer)?;
            cancel.check()?;
            Ok((logits, made))
        })
    }

    /// What the matrices take once they are packed by `plan`.
    fn packed_bytes(&self, plan: Plan) -> u64 {
        let sizes = self.stored.clone().map(|stack, role| match plan.layout(role) {
            Some(layout) => Packed::size(layout, stack.rows(), stack.columns()) as u64,
            None => repacked_bytes(&stack),
        });
        sizes.matrices().sum()
    }

    /// Gives `work` a back end that packs by `plan`. Its progress through the weights is reported within `percent`.
    fn with_backend<T>(&mut self, plan: Plan, percent: Range<u64>, work: impl FnOnce(OnDemand) -> T) -> T {
        let arena = Arena::expecting(self.packed_bytes(plan));
        let parameters = self.spec.parameters();
        let mut packed = 0;
        let on_packed = &mut |weights| {
            packed += weights as u64;
            let done = percent.start + (percent.end - percent.start) * packed / parameters;
            (self.progress)(Progress { stage: Stage::Loading, done, total: 100 });
        };
        work(OnDemand::new(self.cpu, arena, on_packed))
    }
}
