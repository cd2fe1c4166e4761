//! From a model's files to an engine.

mod packed_file;
mod quantize;
mod random;

use std::sync::LazyLock;

use self::packed_file::PackedFile;
pub(super) use self::packed_file::digest;
use self::quantize::{Packer, Plan};
use super::gpu::place;
use super::runner::Runner;
use super::source::repacked_bytes;
use super::tensors::Stored;
use super::transformer::Transformer;
use super::weights::InMemory;
use super::{Engine, EngineInfo, EngineOptions, LoadError, PendingChatTokenizer, Quant, RingSize, Source, Spec};
use crate::compute::Backend;
use crate::compute::cpu::{Cpu, Isa, KvCache, Precision};
use crate::compute::packed::Packed;
use crate::format::{FileError, Stamp};
use crate::limits::{self, OutOfMemory};
use crate::task::{Cancel, Progress};
use crate::text::TokenId;

/// Enough rows that reading the weights costs little beside the arithmetic, and few enough to stay in the caches.
const BATCH: usize = 256;
const CALIBRATION_TEXT: &str = include_str!("../../../assets/calibration.txt");
const CALIBRATION_TOKENS: usize = 640;
/// The start of a matrix is enough to tell one way of rounding it from another.
const SAMPLE_BYTES: usize = 4096;

/// Loads a model onto the CPU, where every model starts. One that has moved on to a GPU comes back by a second call.
pub(super) type Load = Box<dyn Fn(&Cancel, &mut dyn FnMut(Progress)) -> Result<Runner<Cpu>, LoadError> + Send>;

impl Source {
    pub fn load(
        &self,
        options: &EngineOptions,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Box<dyn Engine>, LoadError> {
        self.load_as(self.spec()?, options, cancel, progress)
    }

    /// Loads a folder's tensors as the model that `spec` describes, whatever its `config.json` says. Other sources must
    /// match the `spec`.
    pub fn load_as(
        &self,
        spec: Spec,
        options: &EngineOptions,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Box<dyn Engine>, LoadError> {
        let source = self.clone();
        let kept = options.clone();
        let parameters = spec.parameters();
        let load: Load = Box::new(move |cancel, progress| source.load_on_cpu(&spec, &kept, true, cancel, progress));
        place(parameters, load, options, cancel, progress)
    }

    /// With `trusts_packed`, weights that were quantized before are read from the cache.
    fn load_on_cpu(
        &self,
        spec: &Spec,
        options: &EngineOptions,
        trusts_packed: bool,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Runner<Cpu>, LoadError> {
        let Stored { weights: stored, files, kind } = Stored::open(self, spec)?;
        files.iter().try_for_each(|file| file.check())?;
        spec.check_proportions().map_err(|problem| FileError::new(self.path(), problem))?;
        let unsettled = spec;
        let spec = spec.clone().settled(options.context);
        let quant = self.quant_for(options.quant, &spec);
        let mut cpu = open_cpu(options)?;
        cpu.pool.cancel = cancel.clone();

        let recipe = (&spec, files.iter().map(|file| file.stamp()).collect::<Vec<_>>(), CALIBRATION_TEXT);
        let folder = options.cache_dir.as_ref().filter(|_| quant != Quant::Stored);
        let file = folder.map(|folder| PackedFile::new(folder, self, quant, cpu.isa, &recipe));
        let finish = |cpu: Cpu, weights: InMemory| {
            let fingerprint = self.fingerprint(&recipe, cpu.isa, &weights);
            engine(spec.clone(), cpu, weights, kind.filter(|_| quant == Quant::Stored), fingerprint, options)
        };
        let trusted = file.as_ref().filter(|_| trusts_packed);
        if let Some(contents) = trusted.and_then(|file| file.open(&stored.matrices().collect::<Vec<_>>())) {
            // The model's files are unmapped first, since they would count against `ulimit -v`.
            let vectors = stored.map(|_, _| ());
            drop(files);
            check_room(contents.bytes())?;
            let matrices = contents.read(&mut cpu.pool)?;
            cancel.check()?;
            return match matrices {
                Some(mut matrices) => Ok(finish(cpu, vectors.map(|(), _| matrices.remove(0)))),
                None => self.load_on_cpu(unsettled, options, false, cancel, progress),
            };
        }

        let as_stored = || stored.matrices().map(repacked_bytes).sum();
        check_room(if quant == Quant::Stored { as_stored() } else { spec.weight_bytes(quant) })?;
        cancel.check()?;
        let mut packer = Packer { spec: &spec, stored: &stored, cpu: &mut cpu, cancel, progress };
        let weights = match Plan::first_for(quant) {
            Plan::Stored => packer.keep_as_stored()?,
            plan => packer.quantize(plan, &self.calibration_tokens(&spec, cancel)?)?,
        };
        files.iter().try_for_each(|file| file.check())?;
        // A cache that cannot be written costs only time.
        let _ = file.map(|file| file.write(&weights.matrices().collect::<Vec<_>>(), cancel));
        cancel.check()?;
        Ok(finish(cpu, weights))
    }

    /// See [`Engine::fingerprint`]. The program's own file counts too, since another build may round differently.
    fn fingerprint(&self, recipe: &impl serde::Serialize, isa: Isa, weights: &InMemory) -> Option<String> {
        static PROGRAM: LazyLock<Option<Stamp>> =
            LazyLock::new(|| std::env::current_exe().and_then(std::fs::metadata).ok().map(Stamp::from));
        let build = (env!("CARGO_PKG_VERSION"), &*PROGRAM, KvCache::VERSION, isa.names());
        let sample = |matrix: &Packed| crc32fast::hash(&matrix.bytes[..matrix.bytes.len().min(SAMPLE_BYTES)]);
        let samples: Vec<_> = weights.matrices().map(|matrix| (matrix.layout, sample(matrix))).collect();
        Some(digest(&serde_json::to_vec(&(build, self.packed_prefix(), recipe, samples)).ok()?))
    }

    /// The chat template plays no part, since some write the date, and the weights must come out the same every day.
    fn calibration_tokens(&self, spec: &Spec, cancel: &Cancel) -> Result<Vec<TokenId>, LoadError> {
        let chat_tokenizer = PendingChatTokenizer::open(self, Some("none".into()), &Cancel::default()).wait(cancel)?;
        let tokens = chat_tokenizer
            .and_then(|chat_tokenizer| Ok(chat_tokenizer.tokenizer().encode_with_bos(CALIBRATION_TEXT)?));
        let mut tokens = tokens.map_err(|error| LoadError::ChatTokenizer(Box::new(error)))?;
        tokens.truncate(CALIBRATION_TOKENS.min(spec.context));
        tokens.iter_mut().for_each(|token| *token %= spec.vocabulary as TokenId);
        Ok(tokens)
    }
}

/// Asks for all the memory at once, so that weights that cannot fit are refused before any work is done.
fn check_room(weights: u64) -> Result<(), OutOfMemory> {
    limits::check_limits(weights)?;
    let bytes = weights.try_into().unwrap_or(usize::MAX);
    memmap2::MmapMut::map_anon(bytes).map(drop).map_err(|_| limits::refusal())
}

fn open_cpu(options: &EngineOptions) -> Result<Cpu, LoadError> {
    Ok(Cpu::new(Isa::choose().map_err(LoadError::Unavailable)?, options.threads))
}

/// The weights are named for their layouts, unless they have a `kind`.
fn engine(
    spec: Spec,
    mut cpu: Cpu,
    weights: InMemory,
    kind: Option<&str>,
    fingerprint: Option<String>,
    options: &EngineOptions,
) -> Runner<Cpu> {
    let most = weights.blocks[0].feed_forward.matrices()[0].layout;
    let rest = weights.blocks[0].mixer.matrices()[0].layout;
    cpu.precision = if most.is_float() { Precision::F32 } else { Precision::I16 };
    cpu.expect_order(&weights.projections().collect::<Vec<_>>());
    let layouts = if most == rest { most.name().into() } else { format!("{}+{}", most.name(), rest.name()) };
    let info = EngineInfo {
        vocabulary: spec.vocabulary,
        context: spec.context_for(options.context),
        context_limit: spec.context,
        batch: BATCH,
        weights: kind.map_or(layouts, String::from),
        device: "cpu",
        device_detail: cpu.describe(),
        weight_bytes: weights.projections().flat_map(Packed::pieces).map(|matrix| matrix.bytes.len() as u64).sum(),
        cache_bytes_per_position: spec
            .attention_layers()
            .map(|layer| cpu.kv_bytes_per_position(layer.heads) as u64)
            .sum(),
        ring: RingSize::of(&spec, &cpu),
    };
    Runner::new(Transformer::new(spec, cpu, weights), info, fingerprint)
}
