// helper StringTensor: String, Vec
/// A tensor of strings, on the host. They lie end to end in one text.
#[derive(Clone, Debug)]
pub struct StringTensor<const D: usize> {
    text: String,
    ends: Vec<usize>,
    shape: [usize; D],
}

#[allow(dead_code)]
impl<const D: usize> StringTensor<D> {
    fn new(items: impl IntoIterator<Item = impl AsRef<str>>, shape: [usize; D]) -> Self {
        let (mut text, mut ends) = (String::new(), Vec::new());
        for item in items {
            text.push_str(item.as_ref());
            ends.push(text.len());
        }
        Self { text, ends, shape }
    }

    fn dims(&self) -> [usize; D] {
        self.shape
    }

    fn get(&self, position: usize) -> &str {
        let start = if position == 0 { 0 } else { self.ends[position - 1] };
        &self.text[start..self.ends[position]]
    }

    fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.ends.len()).map(|position| self.get(position))
    }
}

// helper NestedStrings: String, Vec
/// A `String` in one `Vec` for each axis.
#[allow(dead_code)]
trait NestedStrings {
    /// Sets each size that the first items show. An empty `Vec` hides those of the axes inside it.
    fn measure(&self, shape: &mut [usize]);
    fn has_shape(&self, shape: &[usize]) -> bool;
    fn list<'a>(&'a self, items: &mut Vec<&'a str>);
    fn nest<'a>(items: &mut impl Iterator<Item = &'a str>, shape: &[usize]) -> Self;
}

impl NestedStrings for String {
    fn measure(&self, _: &mut [usize]) {}

    fn has_shape(&self, _: &[usize]) -> bool {
        true
    }

    fn list<'a>(&'a self, items: &mut Vec<&'a str>) {
        items.push(self);
    }

    fn nest<'a>(items: &mut impl Iterator<Item = &'a str>, _: &[usize]) -> Self {
        items.next().expect("a string is missing").into()
    }
}

impl<T: NestedStrings> NestedStrings for Vec<T> {
    fn measure(&self, shape: &mut [usize]) {
        shape[0] = self.len();
        if let Some(first) = self.first() {
            first.measure(&mut shape[1..]);
        }
    }

    fn has_shape(&self, shape: &[usize]) -> bool {
        self.len() == shape[0] && self.iter().all(|inner| inner.has_shape(&shape[1..]))
    }

    fn list<'a>(&'a self, items: &mut Vec<&'a str>) {
        self.iter().for_each(|inner| inner.list(items));
    }

    fn nest<'a>(items: &mut impl Iterator<Item = &'a str>, shape: &[usize]) -> Self {
        (0..shape[0]).map(|_| T::nest(items, &shape[1..])).collect()
    }
}

// helper strings_from_vecs: NestedStrings, StringTensor, Vec
/// `shape` has the sizes that count if a `Vec` is empty.
fn strings_from_vecs<const D: usize>(x: impl NestedStrings, mut shape: [usize; D]) -> StringTensor<D> {
    x.measure(&mut shape);
    assert!(x.has_shape(&shape), "the rows of an input of strings differ in length");
    let mut items = Vec::new();
    x.list(&mut items);
    StringTensor::new(items, shape)
}

// helper strings_into_vecs: NestedStrings, StringTensor
fn strings_into_vecs<const D: usize, T: NestedStrings>(x: StringTensor<D>) -> T {
    T::nest(&mut x.iter(), &x.dims())
}

// helper stored_strings: String, StringTensor, read_all
/// Strings from the weights file, which has their UTF-8 and where each one ends.
fn stored_strings<const D: usize>(bytes: Tensor<1, Int>, ends: Tensor<1, Int>, shape: [usize; D]) -> StringTensor<D> {
    let text = String::from_utf8(read_all(bytes)).expect("the stored strings are not UTF-8");
    let ends = read_all(ends).into_iter().map(|end: i64| end as usize).collect();
    StringTensor { text, ends, shape }
}

// helper repeat_string: StringTensor
fn repeat_string<const D: usize>(item: &str, shape: [usize; D]) -> StringTensor<D> {
    StringTensor::new(core::iter::repeat_n(item, shape.iter().product()), shape)
}

// helper reshape_strings: StringTensor
fn reshape_strings<const D: usize, const R: usize>(x: StringTensor<D>, shape: [usize; R]) -> StringTensor<R> {
    assert_eq!(x.ends.len(), shape.iter().product::<usize>(), "the strings do not fill their new shape");
    StringTensor { text: x.text, ends: x.ends, shape }
}

// helper stack_strings: StringTensor, Vec
/// The items along a new first axis.
fn stack_strings<const D: usize, const R: usize>(items: Vec<StringTensor<D>>, if_empty: [usize; R]) -> StringTensor<R> {
    let mut shape = if_empty;
    if let Some(first) = items.first() {
        assert!(items.iter().all(|item| item.dims() == first.dims()), "the items differ in shape");
        shape[0] = items.len();
        shape[1..].copy_from_slice(&first.dims());
    }
    StringTensor::new(items.iter().flat_map(|item| item.iter()), shape)
}

// helper tensor_of_values: Basic, Element, TensorCreationOptions, Vec
/// Sends values to the device.
fn tensor_of_values<T: Element, const D: usize, K: Basic>(
    values: Vec<T>,
    shape: [usize; D],
    options: impl Into<TensorCreationOptions>,
) -> Tensor<D, K> {
    if values.is_empty() {
        return Tensor::empty(shape, options);
    }
    Tensor::from_data(TensorData::new(values, shape), options)
}

// helper string_positions: StringTensor, TensorCreationOptions, tensor_of_values
/// A number for each string, from `first` on. Burn moves the numbers, and `pick_strings` makes the strings follow.
fn string_positions<const D: usize>(
    x: &StringTensor<D>,
    first: usize,
    options: impl Into<TensorCreationOptions>,
) -> Tensor<D, Int> {
    let positions = (first..first + x.ends.len()).map(|position| position as i64);
    tensor_of_values(positions.collect(), x.dims(), options)
}

// helper chain_strings: StringTensor
/// All of `a`, and then all of `b`.
fn chain_strings<const D: usize, const R: usize>(a: StringTensor<D>, b: StringTensor<R>) -> StringTensor<1> {
    StringTensor::new(a.iter().chain(b.iter()), [a.ends.len() + b.ends.len()])
}

// helper pick_strings: StringTensor, read_all
/// The strings at these positions among all of `x`. A negative one counts from the end.
fn pick_strings<const D: usize, const R: usize>(x: StringTensor<D>, positions: Tensor<R, Int>) -> StringTensor<R> {
    let (shape, count) = (positions.dims(), x.ends.len() as i64);
    let pick = |position: i64| {
        assert!((-count..count).contains(&position), "an index of a string is out of range");
        x.get(position.rem_euclid(count) as usize)
    };
    StringTensor::new(read_all(positions).into_iter().map(pick), shape)
}

// helper find_strings: StringTensor, TensorCreationOptions, string_place, tensor_of_values
/// The position of each string among `sorted`, or else the length of that.
fn find_strings<const D: usize>(
    x: StringTensor<D>,
    sorted: StringTensor<1>,
    options: impl Into<TensorCreationOptions>,
) -> Tensor<D, Int> {
    let positions = x.iter().map(|item| string_place(item, &sorted).unwrap_or(sorted.ends.len()) as i64);
    tensor_of_values(positions.collect(), x.dims(), options)
}

// helper string_place: StringTensor, sorted_place
fn string_place(item: &str, sorted: &StringTensor<1>) -> Option<usize> {
    sorted_place(item, sorted.ends.len(), |position| sorted.get(position))
}

// helper sorted_place
/// A binary search among `count` ascending items.
fn sorted_place<T: Ord>(wanted: T, count: usize, item: impl Fn(usize) -> T) -> Option<usize> {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        match item(middle).cmp(&wanted) {
            core::cmp::Ordering::Less => low = middle + 1,
            core::cmp::Ordering::Equal => return Some(middle),
            core::cmp::Ordering::Greater => high = middle,
        }
    }
    None
}

// helper string_pairs: StringTensor, Vec, broadcast_size
/// The strings that meet when `a` and `b` are broadcast, and the shape of the result.
fn string_pairs<'a, const D: usize>(a: &'a StringTensor<D>, b: &'a StringTensor<D>) -> (Vec<[&'a str; 2]>, [usize; D]) {
    let shape: [usize; D] = core::array::from_fn(|axis| broadcast_size(a.shape[axis], b.shape[axis]));
    let fits = (0..D).all(|axis| b.shape[axis] == 1 || b.shape[axis] == shape[axis]);
    assert!(fits, "two tensors of strings do not broadcast");
    let source = |x: &'a StringTensor<D>, mut rest: usize| {
        let (mut position, mut stride) = (0, 1);
        for (size, own) in shape.iter().zip(x.shape).rev() {
            position += rest % own * stride;
            (rest, stride) = (rest / size, stride * own);
        }
        x.get(position)
    };
    let pairs = (0..shape.iter().product()).map(|position| [source(a, position), source(b, position)]);
    (pairs.collect(), shape)
}

// helper equal_strings: StringTensor, TensorCreationOptions, string_pairs, tensor_of_values
fn equal_strings<const D: usize>(
    a: StringTensor<D>,
    b: StringTensor<D>,
    options: impl Into<TensorCreationOptions>,
) -> Tensor<D, Bool> {
    let (pairs, shape) = string_pairs(&a, &b);
    tensor_of_values(pairs.iter().map(|[a, b]| a == b).collect(), shape, options)
}

// helper concat_strings: StringTensor, string_pairs
fn concat_strings<const D: usize>(a: StringTensor<D>, b: StringTensor<D>) -> StringTensor<D> {
    let (pairs, shape) = string_pairs(&a, &b);
    StringTensor::new(pairs.iter().map(|pair| pair.concat()), shape)
}

// helper rows_of_tensor: Basic, Element, Vec, read_all
/// Reads a tensor back from the device, as a list for each place on its first axis.
fn rows_of_tensor<T: Element, const D: usize, K: Basic>(x: Tensor<D, K>) -> impl Iterator<Item = Vec<T>> {
    let (rows, width) = (x.dims()[0], x.dims()[1..].iter().product());
    let mut values = read_all(x).into_iter();
    (0..rows).map(move |_| values.by_ref().take(width).collect())
}
