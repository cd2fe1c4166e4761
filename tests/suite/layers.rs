//! Sizes belong to the layer.

use llamatty::compute::Heads;
use llamatty::model::{AttentionSpec, EngineOptions, LayerSpec, MixerSpec, Part, Quant, Rope, Row, Source};
use llamatty::task::Cancel;
use safetensors::Dtype;

use crate::support::models::{Shape, TinyModel};
use crate::support::program::engine_options;
use crate::support::reference::{self, LayerShape, relative_error};

#[test]
fn layers_that_differ_in_every_size_give_the_reference_logits() {
    const DIM: usize = 12;
    let layers = [
        (Heads { query: 2, key_value: 1, size: 4 }, 20, Some(5)),
        (Heads { query: 1, key_value: 1, size: 34 }, 7, Some(40)),
        (Heads { query: 3, key_value: 3, size: 6 }, 70, None),
    ];
    let folder = tempfile::tempdir().unwrap();
    let mut model = TinyModel::random(Shape { dim: DIM, heads: 2, layers: layers.len(), ..Shape::tiny(50) }, 1);
    let mut random = fastrand::Rng::with_seed(2);
    for (index, &(heads, hidden, _)) in layers.iter().enumerate() {
        let queries = heads.query * heads.size;
        let keys = heads.key_value * heads.size;
        for (name, shape) in [
            ("self_attn.q_proj", [queries, DIM]),
            ("self_attn.k_proj", [keys, DIM]),
            ("self_attn.v_proj", [keys, DIM]),
            ("self_attn.o_proj", [DIM, queries]),
            ("mlp.gate_proj", [hidden, DIM]),
            ("mlp.up_proj", [hidden, DIM]),
            ("mlp.down_proj", [DIM, hidden]),
        ] {
            let values = (0..shape[0] * shape[1]).map(|_| random.f32() - 0.5).collect();
            model.tensors.insert(format!("model.layers.{index}.{name}"), (shape.into(), values));
        }
    }
    model.write_folder(folder.path(), Dtype::F32, 1);

    // No family's `config.json` can say this, so the spec is changed after it is read.
    let source = Source::Folder(folder.path().into());
    let mut spec = source.spec().unwrap();
    spec.ropes = layers.iter().map(|(heads, ..)| Rope::new(1e4, heads.size)).collect();
    for (index, &(heads, hidden, window)) in layers.iter().enumerate() {
        let attention = AttentionSpec { heads, scale: (heads.size as f32).sqrt().recip(), window, rope: Some(index) };
        spec.layers[index] = LayerSpec { mixer: MixerSpec::Attention(attention), hidden };
    }
    let go = Cancel::default();
    let options = EngineOptions { quant: Quant::Stored, ..engine_options() };
    let mut engine = source.load_as(spec, &options, &go, &mut |_| {}).unwrap();

    let tokens: Vec<_> = (0..90).map(|_| random.u32(..50)).collect();
    let shapes = layers.map(|(heads, _, window)| LayerShape { head_size: heads.size, window });
    let expected = reference::logits_of_layers(&model, &shapes, &tokens, false);
    let found = engine.forward(&Row::run(0, 0, &tokens, tokens.len()), &go).unwrap().to_vec();
    let error = relative_error(&found, &expected);
    assert!(error < 1e-5, "{error}");

    for part in Part::ALL {
        let bytes = engine.save(0, 0, part).unwrap();
        assert!(engine.restore(1, 0, part, &bytes));
    }
    let resumed = engine.forward(&Row::run(1, 64, &tokens[64..], 26), &go).unwrap();
    assert!(resumed == &found[64 * 50..]);
}
