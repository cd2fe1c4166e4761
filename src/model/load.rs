//! From a model's files to an engine.

use super::packed_file::PackedFile;
use super::runner::Runner;
use super::transformer::Transformer;
use super::weights::{Stored, Weights};
use super::{Device, Engine, EngineInfo, EngineOptions, Language, LoadError, Quant, Row, Source, Spec};
use crate::compute::Arena;
use crate::compute::cpu::{Calibrator, Cpu, Isa, Pending, Precision};
use crate::compute::packed::Packed;
use crate::format::Stack;
use crate::task::{Cancel, Cancelled, Progress, Stage};
use crate::text::TokenId;

/// Enough rows that reading the weights costs little beside the arithmetic, and few enough to stay in the caches.
const BATCH: usize = 256;
const CALIBRATION_TEXT: &str = include_str!("../../assets/calibration.txt");
const CALIBRATION_TOKENS: usize = 640;

type Loaded = Weights<Packed, Vec<f32>>;

impl Source {
    pub fn load(
        &self,
        options: &EngineOptions,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Box<dyn Engine>, LoadError> {
        let spec = self.spec()?;
        let Stored { weights, files } = Stored::open(self, &spec)?;
        let mut loader = Loader::new(spec, options, cancel, progress)?;
        let check_files = || files.iter().try_for_each(|file| file.check_unchanged());
        let quant = self.quant_for(options.quant);
        if quant == Quant::Stored {
            let weights = loader.repack(weights)?;
            check_files()?;
            return Ok(loader.finish(weights, options));
        }

        let recipe = (&loader.spec, files.iter().map(|file| file.stamp()).collect::<Vec<_>>(), CALIBRATION_TEXT);
        let file =
            options.cache_dir.as_ref().map(|folder| PackedFile::new(folder, self, quant, loader.cpu.isa, &recipe));
        let shapes: Vec<_> = weights.matrices().map(|stack| [stack.rows(), stack.columns()]).collect();
        let kept = file.as_ref().and_then(|file| file.read(&shapes, &mut loader.cpu.pool));
        cancel.check()?;
        let weights = if let Some(mut matrices) = kept {
            weights.map(|_| matrices.remove(0))
        } else {
            let weights = loader.quantize(weights, &self.calibration_tokens(&loader.spec)?)?;
            check_files()?;
            // A cache that cannot be written costs only time.
            let _ = file.map(|file| file.write(&weights.matrices().collect::<Vec<_>>(), cancel));
            cancel.check()?;
            weights
        };
        Ok(loader.finish(weights, options))
    }

    /// The chat template plays no part, since some write the date, and the weights must come out the same every day.
    fn calibration_tokens(&self, spec: &Spec) -> Result<Vec<TokenId>, LoadError> {
        let encode = || Ok(Language::open(self, Some("none"))?.tokenizer().encode_with_bos(CALIBRATION_TEXT)?);
        let mut tokens = encode().map_err(|error| LoadError::Language(Box::new(error)))?;
        tokens.truncate(CALIBRATION_TOKENS.min(spec.context));
        tokens.iter_mut().for_each(|token| *token %= spec.vocabulary as TokenId);
        Ok(tokens)
    }
}

struct Loader<'a> {
    spec: Spec,
    cpu: Cpu,
    arena: Arena,
    cancel: &'a Cancel,
    /// Told the number of weights in each matrix that is done.
    on_packed: Box<dyn FnMut(usize) + 'a>,
}

impl<'a> Loader<'a> {
    fn new(
        spec: Spec,
        options: &EngineOptions,
        cancel: &'a Cancel,
        report: &'a mut dyn FnMut(Progress),
    ) -> Result<Self, LoadError> {
        if options.device == Device::Gpu {
            return Err(LoadError::Unavailable("this build has no GPU back end; use --device cpu".into()));
        }
        let mut cpu = Cpu::new(Isa::choose().map_err(LoadError::Unavailable)?, options.threads);
        cpu.pool.cancel = cancel.clone();
        let mut progress = Progress { stage: Stage::Loading, done: 0, total: spec.parameters() };
        let on_packed = Box::new(move |weights| {
            progress.done += weights as u64;
            report(progress);
        });
        Ok(Self { spec, cpu, arena: Arena::default(), cancel, on_packed })
    }

    fn repack(&mut self, stored: Weights<Stack, Vec<f32>>) -> Result<Loaded, Cancelled> {
        let weights = stored.map(|stack| {
            let packed = self.cpu.repack(&mut self.arena, &stack);
            (self.on_packed)(packed.rows * packed.columns);
            packed
        });
        self.cancel.check().map(|()| weights)
    }

    fn quantize(&mut self, stored: Weights<Stack, Vec<f32>>, tokens: &[TokenId]) -> Result<Loaded, Cancelled> {
        let remaining = stored.projections().count();
        let calibrator =
            Calibrator { cpu: &mut self.cpu, arena: &mut self.arena, remaining, on_packed: &mut self.on_packed };
        let mut transformer = Transformer::new(self.spec.clone(), calibrator, stored.map(Pending::from));
        transformer.forward(&Row::run(0, 0, tokens, tokens.len()), self.cancel, &mut Vec::new())?;
        let Transformer { mut backend, weights, .. } = transformer;
        let weights = weights.map(|matrix| backend.finish(matrix));
        self.cancel.check().map(|()| weights)
    }

    fn finish(self, weights: Loaded, options: &EngineOptions) -> Box<dyn Engine> {
        let Self { spec, mut cpu, .. } = self;
        let layout = weights.layers[0].qkv.layout;
        cpu.precision = if layout.is_float() { Precision::F32 } else { Precision::I16 };
        let info = EngineInfo {
            vocabulary: spec.vocabulary,
            context: spec.context_for(options.context),
            batch: BATCH,
            weights: layout.name().into(),
            device: "cpu",
            device_detail: cpu.describe(),
            weight_bytes: weights.projections().map(|matrix| matrix.bytes.len() as u64).sum(),
            cache_bytes_per_position: cpu.precision.bytes_per_position(spec.layers, spec.heads) as u64,
        };
        Box::new(Runner::new(Transformer::new(spec, cpu, weights), info))
    }
}
