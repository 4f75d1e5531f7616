// helper hash_strings: StringTensor, TensorCreationOptions, murmur_hash, tensor_of_values
fn hash_strings<const D: usize>(
    x: StringTensor<D>,
    seed: u32,
    options: impl Into<TensorCreationOptions>,
) -> Tensor<D, Int> {
    tensor_of_values(x.iter().map(|item| murmur_hash(item.as_bytes(), seed)).collect(), x.dims(), options)
}

// helper hash_numbers: Basic, DType, murmur_hash, tensor_of_values
fn hash_numbers<const D: usize, K: Basic>(x: Tensor<D, K>, seed: u32) -> Tensor<D, Int> {
    let (shape, device, width) = (x.dims(), x.device(), x.dtype().size());
    let hashes = x.into_data().as_bytes().chunks(width).map(|bytes| murmur_hash(bytes, seed)).collect();
    tensor_of_values(hashes, shape, (&device, DType::I64))
}

// helper murmur_hash
/// The 32 bits of MurmurHash3, read as a signed number.
fn murmur_hash(bytes: &[u8], seed: u32) -> i64 {
    let mut hash = seed;
    for block in bytes.chunks(4) {
        let word = block.iter().rev().fold(0, |word, &byte| (word << 8) | u32::from(byte));
        hash ^= word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        if block.len() == 4 {
            hash = hash.rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64);
        }
    }
    hash ^= bytes.len() as u32;
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    i64::from((hash ^ (hash >> 16)) as i32)
}
