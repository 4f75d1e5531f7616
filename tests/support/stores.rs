//! Saves and loads a model inside a struct of the user's, and compares the results exactly.

use burn::module::{ModuleMapper, Param};
use burn::nn::{Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::{Bytes, DType};
use burn_store::{BurnpackStore, FloatCastAdapter, ModuleSnapshot};

#[derive(Module, Debug)]
pub struct Own<M: Module> {
    inner: M,
    head: Linear,
}

#[derive(Module, Debug)]
struct Head {
    head: Linear,
}

struct Change(fn(Tensor<1>) -> Tensor<1>);

impl ModuleMapper for Change {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param.map(|x| self.0(x.clone().reshape([-1])).reshape(x.dims()))
    }
}

pub fn data(bytes: &[u8], shape: &[usize], dtype: DType) -> TensorData {
    TensorData::from_bytes_vec(bytes.to_vec(), shape.to_vec(), dtype)
}

fn saved(module: &impl Module, mut store: BurnpackStore) -> Bytes {
    module.save_into(&mut store).unwrap();
    store.get_bytes().unwrap()
}

/// `files` are the converter's, and `run` calls the model.
pub fn check<M: Module + burn::module::ModuleDisplay>(
    new: fn(&Device) -> M,
    from_file: fn(&str, &Device) -> M,
    files: &[&str],
    run: fn(&M, &Device) -> Vec<TensorData>,
) {
    let device = &Device::default();
    let results = |model: &M| run(model, device).iter().map(|x| x.as_bytes().to_vec()).collect::<Vec<_>>();
    let own = |inner| Own { inner, head: LinearConfig::new(2, 3).init(device) };
    let original = from_file(files[0], device);
    let other = original.clone().map(&mut Change(|x| x * 0.5));
    assert!(results(&other) != results(&original), "the weights do not matter");
    let rounded = original.clone().map(&mut Change(|x| x.clone().cast(DType::F16).cast(x.dtype())));
    // By way of a file, since the order of a matrix in memory decides the last bits of a product.
    let (mut file, mut rounded) =
        (BurnpackStore::from_bytes(Some(saved(&rounded, BurnpackStore::from_bytes(None)))), new(device));
    rounded.load_from(&mut file).unwrap();

    for (dtype, expected) in [(DType::F32, &original), (DType::F16, &rounded)] {
        let store = BurnpackStore::from_bytes(None).with_to_adapter(FloatCastAdapter::to(dtype));
        let bytes = saved(&own(original.clone()), store);
        for (start, mut model) in [("new", own(new(device))), ("loaded", own(other.clone()))] {
            model.load_from(&mut BurnpackStore::from_bytes(Some(bytes.clone()))).unwrap();
            assert!(results(&model.inner) == results(expected), "{dtype:?} into a {start} model");
        }
    }
    for file in files {
        for mut model in [new(device), other.clone()] {
            model.load_from(&mut BurnpackStore::from_file(file)).unwrap();
            assert!(results(&model) == results(&from_file(file, device)), "{file}");
        }
    }
    let restored = own(other.clone()).load_record(own(original.clone()).into_record());
    assert!(results(&restored.inner) == results(&original), "a record");

    let only_head = saved(&Head { head: restored.head }, BurnpackStore::from_bytes(None));
    let mut model = own(other.clone());
    model.load_from(&mut BurnpackStore::from_bytes(Some(only_head)).allow_partial(true)).unwrap();
    assert!(results(&model.inner.valid().fork(device)) == results(&other), "weights that the file lacks");
    assert_eq!(model.num_params(), Module::num_params(&new(device)) + 9);
    assert!(model.to_string().contains("inner: Model {"));
}
