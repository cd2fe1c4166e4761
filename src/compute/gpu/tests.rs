//! The GPU as a subject of the operations' tests, and what only a GPU has to get right.
//!
//! The tests here need an adapter, so they run only with `--ignored`.

use fastrand::Rng;

use super::adapter::Abilities;
use super::*;
use crate::compute::cpu::{Cpu, Isa};
use crate::compute::packed::Layout;
use crate::compute::tests::attention::positions;
use crate::compute::tests::{Rig, Subject, random};

const HEADS: Heads = Heads { query: 2, key_value: 2, size: 32 };

fn rig(change: impl FnOnce(Abilities) -> Abilities) -> Rig<Gpu> {
    let adapter = Adapter::all().into_iter().next().expect("there is an adapter");
    let abilities = change(adapter.abilities());
    let packer = Cpu::new(Isa::available()[0], Some(1));
    Rig { backend: adapter.open_with(abilities).unwrap(), packer, name: format!("{abilities:?}") }
}

impl Subject for Gpu {
    /// The others have the kernels that this adapter would not use.
    fn rigs() -> Vec<Rig<Self>> {
        if std::env::var("LLAMATTY_TEST_DEVICE").as_deref() != Ok("gpu") {
            return Vec::new();
        }
        let other = |own: Abilities| Abilities {
            has_subgroups: false,
            has_f16: false,
            has_byte_products: !own.has_byte_products,
            ..own
        };
        let flipped = |own: Abilities| Abilities { has_byte_products: !own.has_byte_products, ..own };
        vec![rig(|own| own), rig(flipped), rig(other)]
    }

    fn hold(&mut self, packed: Packed) -> Matrix {
        self.matrix(&packed)
    }

    fn hold_vector(&mut self, values: &[f32]) -> Vector {
        self.vector(values)
    }

    fn set_precise(&mut self, is_precise: bool) {
        self.is_precise = is_precise;
    }
}

#[test]
#[ignore = "needs an adapter"]
fn a_small_limit_on_bindings_changes_no_bit() {
    let rng = &mut Rng::with_seed(1);
    let (weights, inputs, qkv) =
        (random(rng, 300, 500), random(rng, 26, 500), random(rng, 600, HEADS.projected_width()));
    let [roomy, tight] = [(1 << 27, [1, 1]), (1 << 16, [4, 3])].map(|(largest_binding, pieces)| {
        let rig = &mut rig(|own| Abilities { largest_binding, ..own });
        let (matrix, mut table) = (rig.matrix(&weights, Some(Layout::Q8)), Buffer::default());
        rig.backend.embed(&matrix, &[299, 0, 128, 127], &mut table);
        let mut excerpt = rig.backend.first_blocks(&matrix, 5);
        rig.backend.copy_block(&matrix, 8, &mut excerpt, 4);
        let products = [rig.multiply(&matrix, 300, &inputs), rig.multiply(&excerpt, 160, &inputs[..2])];

        let (mut caches, mut attended, mut saved) = ([rig.backend.kv_cache(HEADS)], Vec::new(), Vec::new());
        for (rows, positions) in qkv.chunks(75).zip(positions(0, 0..600).chunks(75)) {
            rig.store(rows, positions, &mut caches);
            attended.extend(rig.attend(rows, positions, &caches, (HEADS, Some(400))));
        }
        rig.backend.save(&[&caches[0]], 8, &mut saved);
        assert_eq!([matrix.pieces.len(), caches[0].pages.len()], pieces);
        (rig.read(&table, 500), products, attended, saved)
    });
    assert!(roomy == tight);
}

#[test]
#[ignore = "needs an adapter"]
fn a_pass_is_one_submission_and_allocates_nothing() {
    let rig = &mut rig(|own| own);
    let matrix = rig.matrix(&random(&mut Rng::with_seed(2), 192, 192), Some(Layout::Q4));
    let (gpu, [mut x, mut qkv, mut cos_sin, mut out]) = (&mut rig.backend, Default::default());
    let mut caches = [gpu.kv_cache(HEADS)];
    let tallies = Vec::from_iter(positions(0, 0..9).chunks(1).map(|place| {
        gpu.write(&[1.0, 0.0], 1, &mut cos_sin);
        gpu.embed(&matrix, &[7], &mut x);
        gpu.project(Input::Plain(&x), &matrix, Output::Replace(&mut qkv));
        gpu.store(
            &mut qkv,
            Some(Rotation { pairing: crate::compute::Pairing::Halves, cos_sin: &cos_sin }),
            place,
            &mut caches.each_mut(),
        );
        gpu.attend(&qkv, place, &caches.each_ref(), AttentionParams { window: None, scale: 1.0 }, &mut out);
        gpu.read(&out, &mut Vec::new());
        gpu.finish().unwrap();
        gpu.device.tally
    }));
    assert_eq!((tallies[8].submissions, tallies[8].allocations), (9, tallies[1].allocations));
}

#[test]
#[ignore = "needs an adapter"]
fn a_cancelled_pass_leaves_the_device_usable() {
    let (rig, cancel) = (&mut rig(|own| own), Cancel::default());
    cancel.cancel();
    rig.backend.begin(&cancel);
    let stopped = rig.buffer(&[vec![1.0]]);
    assert!(rig.read(&stopped, 1).is_empty());
    let next = rig.buffer(&[vec![2.0]]);
    assert_eq!([rig.read(&stopped, 1), rig.read(&next, 1)], [[[1.0]], [[2.0]]]);
}

#[test]
#[ignore = "needs an adapter"]
fn an_aborted_pass_a_lost_device_or_a_refused_allocation_is_a_fault_from_then_on() {
    let breakages: [fn(&mut Gpu); 3] =
        [|gpu| gpu.device.miss_a_pass(), |gpu| gpu.breaker()(), |gpu| drop(gpu.device.allocate(1 << 50))];
    for breakage in breakages {
        let rig = &mut rig(|own| own);
        let mut buffer = rig.buffer(&[vec![1.0]]);
        breakage(&mut rig.backend);
        for _ in 0..2 {
            rig.backend.write(&[2.0], 1, &mut buffer);
            rig.backend.apply(&mut buffer, Step::Scale(2.0));
            rig.backend.read(&buffer, &mut Vec::new());
            assert!(rig.backend.finish().is_err_and(|fault| !fault.0.contains("crashed")));
        }
    }
}
