// helper zip_named_scores: BTreeMap, String, StringTensor, Vec, read_all
/// A map from `labels` to scores for each row.
fn zip_named_scores(scores: Tensor<2>, labels: StringTensor<1>) -> Vec<BTreeMap<String, f32>> {
    let pairs = |row: &[f32]| labels.iter().map(String::from).zip(row.iter().copied()).collect();
    read_all(scores).chunks(labels.dims()[0]).map(pairs).collect()
}

// helper strings_of_items: String, StringTensor
fn strings_of_items<'a>(items: impl ExactSizeIterator<Item = &'a String>) -> StringTensor<1> {
    let length = items.len();
    StringTensor::new(items, [length])
}

// helper tensor_of_items: Basic, Element, TensorCreationOptions, Vec, tensor_of_values
fn tensor_of_items<T: Element, K: Basic>(items: Vec<T>, options: impl Into<TensorCreationOptions>) -> Tensor<1, K> {
    let length = items.len();
    tensor_of_values(items, [length], options)
}

// helper find_integers: Vec, index_tensor, read_all
/// The position of each number among `sorted`, or else the length of that.
fn find_integers(x: Tensor<1, Int>, sorted: Tensor<1, Int>) -> Tensor<1, Int> {
    let device = x.device();
    let (numbers, sorted): (Vec<i64>, Vec<i64>) = (read_all(x), read_all(sorted));
    index_tensor(numbers.iter().map(|number| sorted.binary_search(number).unwrap_or(sorted.len())), &device)
}

// helper format_six_decimals: StringTensor, format, read_all
/// As C's `%f` writes them.
fn format_six_decimals(x: Tensor<1>) -> StringTensor<1> {
    let shape = x.dims();
    StringTensor::new(read_all(x).into_iter().map(|number: f64| format!("{number:.6}").to_lowercase()), shape)
}
