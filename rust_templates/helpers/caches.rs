// helper update_cache: Vec, gather_cache, on_flex, read_all, vec
/// A cache of `length` entries. Each row has its past, then from its start on the new entries, then zeros.
fn update_cache(
    past: Tensor<4>,
    new: Tensor<4>,
    starts: Tensor<4, Int>,
    length: usize,
    join: impl Fn(Vec<Tensor<4>>, usize) -> Tensor<4>,
) -> Tensor<4> {
    let ([batch, heads, capacity, size], count) = (past.dims(), new.dims()[2]);
    if batch * length > 0 && !on_flex(&new) {
        return gather_cache(past, new, starts, length);
    }
    let (starts, dtype): (Vec<i64>, _) = (read_all(starts), new.dtype());
    if length > 0 && length == capacity + count && starts.iter().all(|&start| start == capacity as i64) {
        return join(vec![past, new], 2);
    }
    let mut cache = past;
    if length > capacity {
        let room = Tensor::zeros([batch, heads, length - capacity, size], (&new.device(), dtype));
        cache = join(vec![cache, room], 2);
    }
    for (row, &start) in (0..batch).zip(starts.iter().cycle()) {
        let [from, to] = [start, start + count as i64].map(|edge| edge.clamp(0, length as i64) as usize);
        if from < to {
            let skipped = (from as i64 - start) as usize;
            let entries = new.clone().slice(s![row, .., skipped..skipped + to - from]);
            cache = cache.slice_assign(s![row, .., from..to], entries);
        }
        if to < capacity {
            cache = cache.slice_fill(s![row, .., to..capacity], 0);
        }
    }
    cache
}

// helper gather_cache: vec
/// `update_cache` without waiting for the device.
fn gather_cache(past: Tensor<4>, new: Tensor<4>, starts: Tensor<4, Int>, length: usize) -> Tensor<4> {
    let ([batch, heads, capacity, size], count, device) = (past.dims(), new.dims()[2], new.device());
    let zeros = Tensor::zeros([batch, heads, 1, size], (&device, new.dtype()));
    let places = Tensor::<1, Int>::arange(0..length as i64, (&device, starts.dtype())).reshape([1, 1, length, 1]);
    let offsets = places.clone() - starts;
    let kept = places.clone().mask_fill(places.greater_equal_elem(capacity as i64), (capacity + count) as i64);
    let added = offsets.clone().clamp_max(count as i64) + capacity as i64;
    let sources = added.mask_where(offsets.clone().lower_elem(0), kept.expand(offsets.dims()));
    Tensor::cat(vec![past, new, zeros], 2).gather(2, sources.expand([batch, heads, length, size]))
}
