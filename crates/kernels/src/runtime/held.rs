//! Weights that are in memory once.
//!
//! A held weight gives up its elements to the kernel that packs it. If anything else reads it later, to save or train
//! it, they are unpacked again, and then stay.

use std::collections::HashMap;
use std::mem::{MaybeUninit, replace};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};

use burn::backend::flex::FlexTensor;
use burn::module::{Module, ModuleMapper, Param};
use burn::tensor::{Int, Tensor};
use burn_std::{AccessError, AccessPolicy, AllocationController, AllocationProperty, Bytes};

use crate::runtime::array::{floats, integers, off_flex};
use crate::runtime::locks::locked;
use crate::runtime::original::Original;

const SMALLEST_HELD: usize = 1 << 12; // bytes

enum State {
    Plain(Arc<Bytes>),
    /// With the way back.
    Packed(Box<dyn Fn() -> Bytes + Send>),
    /// Burn may refer to the elements.
    Lent,
}

/// By the address of a tensor's buffer, which its weak reference keeps from being used again.
type Registry = HashMap<usize, (Weak<Bytes>, Weak<Mutex<State>>)>;

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

fn address(x: &FlexTensor) -> usize {
    Arc::as_ptr(&x.data_arc()).addr()
}

/// Lets the kernels keep a module's weights in their packed form alone. Nothing else about the module changes.
pub fn hold_weights<M: Module>(module: M) -> M {
    locked(&REGISTRY).retain(|_, (buffer, _)| buffer.strong_count() > 0);
    module.map(&mut Holder::default())
}

/// What `pack` makes of `weight`. If that is held, it then lives on in the result, from which `unpack` gives its buffer.
pub fn repacked<T: Send + Sync + 'static>(
    weight: &FlexTensor,
    pack: impl FnOnce(&mut Original) -> T,
    unpack: impl Fn(&T, &mut [u8]) + Send + 'static,
) -> Arc<T> {
    let state = locked(&REGISTRY).get(&address(weight)).and_then(|(_, state)| state.upgrade());
    let Some(mut state) = state.as_deref().map(locked).filter(|state| !matches!(**state, State::Lent)) else {
        return Arc::new(pack(&mut Original::new(weight.data_arc())));
    };
    let mut plain = Original::new(replace(&mut *state, State::Lent).into_bytes());
    let (packed, len) = (Arc::new(pack(&mut plain)), plain.len());
    plain.discard_up_to(len);
    let source = packed.clone();
    *state = State::Packed(Box::new(move || {
        let mut bytes = Bytes::from_bytes_vec(vec![0; len]);
        unpack(&source, &mut bytes);
        bytes
    }));
    packed
}

impl State {
    fn into_bytes(self) -> Arc<Bytes> {
        match self {
            Self::Plain(bytes) => bytes,
            Self::Packed(unpack) => Arc::new(unpack()),
            Self::Lent => unreachable!("the elements are lent once"),
        }
    }
}

/// Maps each buffer once, so that tied weights stay tied.
#[derive(Default)]
struct Holder(HashMap<usize, (Weak<Bytes>, Arc<Bytes>)>);

impl Holder {
    fn held(&mut self, x: Option<FlexTensor>) -> Option<FlexTensor> {
        let x = x.filter(|x| x.layout().num_dims() > 1 && x.data_arc().len() >= SMALLEST_HELD)?;
        let (_, buffer) = self.0.entry(address(&x)).or_insert_with(|| {
            let plain = x.data_arc();
            let (original, len, alignment) = (Arc::downgrade(&plain), plain.len(), plain.align());
            let state = Arc::new(Mutex::new(State::Plain(plain)));
            let shared = Arc::downgrade(&state);
            let held = Held { state, lent: OnceLock::new(), len, alignment: alignment.min(align_of::<u128>()) };
            // SAFETY: the controller's memory is that of a `Bytes` of this length.
            let buffer = Arc::new(unsafe { Bytes::from_controller(Box::new(held), len) });
            locked(&REGISTRY).insert(Arc::as_ptr(&buffer).addr(), (Arc::downgrade(&buffer), shared));
            (original, buffer)
        });
        Some(FlexTensor::from_arc(buffer.clone(), x.layout().clone(), x.dtype()))
    }
}

impl ModuleMapper for Holder {
    fn map_float<const D: usize>(&mut self, weight: Param<Tensor<D>>) -> Param<Tensor<D>> {
        weight.map(|x| self.held(floats(&x)).map_or(x, |held| Tensor::from_dispatch(off_flex(held))))
    }

    fn map_int<const D: usize>(&mut self, weight: Param<Tensor<D, Int>>) -> Param<Tensor<D, Int>> {
        weight.map(|x| self.held(integers(&x)).map_or(x, |held| Tensor::from_dispatch(off_flex(held))))
    }
}

struct Held {
    state: Arc<Mutex<State>>,
    lent: OnceLock<Arc<Bytes>>,
    len: usize,
    alignment: usize,
}

impl Held {
    fn lend(&self) -> &Bytes {
        self.lent.get_or_init(|| replace(&mut *locked(&self.state), State::Lent).into_bytes())
    }
}

impl AllocationController for Held {
    fn alloc_align(&self) -> usize {
        self.alignment
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Other
    }

    fn capacity(&self) -> usize {
        self.len
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        let bytes: &[u8] = self.lend();
        // SAFETY: bytes are valid as `MaybeUninit<u8>`.
        Ok(unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len()) })
    }

    /// # Safety
    /// Only initialised bytes may be written.
    unsafe fn memory_mut(&mut self, _: AccessPolicy) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        self.lend();
        let bytes: &mut [u8] = Arc::<Bytes>::make_mut(self.lent.get_mut().expect("it was lent"));
        // SAFETY: as above, and the caller promises to write only initialised bytes.
        Ok(unsafe { std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len()) })
    }
}
