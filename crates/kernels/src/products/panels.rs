//! A matrix cut into panels as wide as a tile, each of them contiguous. Its elements have two or four bytes.

use std::ops::Range;
use std::sync::Arc;

use burn::backend::flex::{FlexTensor, Layout};
use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::products::tile;
use crate::runtime::ahead::{Forecast, Weight};
use crate::runtime::memory::Buffer;
use crate::runtime::original::Original;
use crate::runtime::strided::{self, Axis, Positions};
use crate::runtime::{cache, held, sizes};

const PACKED_AT_ONCE: usize = 1 << 18; // bytes

pub struct Panel {
    pub group: usize,
    pub columns: Range<usize>,
    /// Of its rows, which are padded to whole vectors.
    pub stride: usize,
    before: usize, // the strides of the earlier panels
}

pub struct Panels {
    values: Buffer,
    forecast: Forecast,
    pub list: Vec<Panel>,
    pub depth: usize,
    pub columns: usize,
}

impl Weight for Panels {
    fn values(&self) -> &[f32] {
        &self.values
    }

    fn forecast(&self) -> &Forecast {
        &self.forecast
    }
}

/// Where the elements of a matrix lie. Its rows may be spread over several axes.
#[derive(Clone)]
pub struct Placement {
    start: usize,
    rows: Vec<Axis<1>>,
    columns: usize,
    across: isize,
}

impl Placement {
    /// The last of these sizes and strides is that of the columns.
    pub fn new(start: usize, mut axes: impl DoubleEndedIterator<Item = (usize, isize)>) -> Self {
        let (columns, across) = axes.next_back().expect("a matrix has columns");
        Self { start, rows: strided::merged(axes.map(|(size, stride)| (size, [stride]))), columns, across }
    }

    pub fn of(layout: &Layout) -> Self {
        Self::new(layout.start_offset(), layout.shape().iter().copied().zip(layout.strides().iter().copied()))
    }

    /// Whether it has each of so many elements once.
    fn covers(&self, count: usize) -> bool {
        let mut axes = [&self.rows[..], &[(self.columns, [self.across])]].concat();
        axes.sort_by_key(|&(_, [stride])| -stride);
        self.start == 0 && strided::merged(axes.into_iter()) == [(count, [1])]
    }

    /// Where each row of a panel starts.
    fn starts(&self, panel: &Panel) -> impl Iterator<Item = usize> {
        let first = self.start.wrapping_add_signed(panel.columns.start as isize * self.across);
        Positions::new(&self.rows, 0).map(move |[row]| first.wrapping_add_signed(row))
    }
}

impl Panels {
    /// No panel spans two groups of columns.
    pub fn new<T: Pod>(storage: &[T], placement: &Placement, groups: usize, allocate: fn(usize) -> Buffer) -> Self {
        let mut panels = Self::unfilled(size_of::<T>(), placement, groups, allocate);
        panels.fill(0..panels.list.len(), storage, placement);
        panels
    }

    fn unfilled(bytes: usize, placement: &Placement, groups: usize, allocate: fn(usize) -> Buffer) -> Self {
        let (columns, depth) = (placement.columns, placement.rows.iter().map(|axis| axis.0).product());
        let ((lanes, widest), per_group) = (tile::widths(), columns / groups);
        let (mut list, mut before) = (Vec::new(), 0);
        for group in 0..groups {
            let end = (group + 1) * per_group;
            for first in (group * per_group..end).step_by(widest) {
                let columns = first..end.min(first + widest);
                let stride = columns.len().next_multiple_of(lanes);
                list.push(Panel { group, columns, stride, before });
                before = sizes::sum([before, stride]);
            }
        }
        let values = allocate(sizes::product(&[before, depth, bytes]).div_ceil(size_of::<f32>()));
        Self { values, forecast: Forecast::default(), list, depth, columns }
    }

    fn fill<T: Pod>(&mut self, panels: Range<usize>, storage: &[T], placement: &Placement) {
        for panel in &self.list[panels] {
            let rest = &mut cast_slice_mut::<_, T>(&mut self.values)[panel.before * self.depth..];
            for (row, start) in rest.chunks_mut(panel.stride).zip(placement.starts(panel)).take(self.depth) {
                let (used, padding) = row.split_at_mut(panel.columns.len());
                strided::read_run(storage, start, placement.across, used);
                padding.fill(T::zeroed());
            }
        }
    }

    /// Of a whole buffer. If each column lies apart, it is discarded as soon as it is packed.
    fn of_bytes<const N: usize>(bytes: &mut Original, placement: &Placement, groups: usize) -> Self
    where
        [u8; N]: Pod,
    {
        let mut panels = Self::unfilled(N, placement, groups, Buffer::exact);
        let (count, depth) = (panels.list.len(), panels.depth);
        if placement.across != depth as isize {
            panels.fill(0..count, bytes.as_chunks::<N>().0, placement);
            return panels;
        }
        let at_once = PACKED_AT_ONCE.div_ceil(panels.list[0].stride * depth * N);
        for some in (0..count).step_by(at_once).map(|first| first..count.min(first + at_once)) {
            let end = panels.list[some.end - 1].columns.end * depth;
            panels.fill(some, bytes.as_chunks::<N>().0, placement);
            bytes.discard_up_to(end * N);
        }
        panels
    }

    /// Of a weight, in elements of `N` bytes. They are packed at its first use, and a held weight then lives on in them.
    pub fn of_weight<const N: usize>(weight: &FlexTensor, groups: usize, placement: impl Fn() -> Placement) -> Arc<Self>
    where
        [u8; N]: Pod,
    {
        cache::shared(&[weight], &[N, groups], || {
            let (from, to) = (placement(), placement());
            if !from.covers(weight.data_arc().len().div_ceil(N)) {
                return Arc::new(Self::new(weight.bytes().as_chunks::<N>().0, &from, groups, Buffer::exact));
            }
            let pack = |bytes: &mut Original| Self::of_bytes::<N>(bytes, &from, groups);
            held::repacked(weight, pack, move |panels, bytes| panels.unpack(bytes.as_chunks_mut::<N>().0, &to))
        })
    }

    fn unpack<T: Pod>(&self, storage: &mut [T], placement: &Placement) {
        for panel in &self.list {
            for (row, start) in self.rows::<T>(panel, 0..self.depth).chunks(panel.stride).zip(placement.starts(panel)) {
                for (k, &value) in (0..).zip(&row[..panel.columns.len()]) {
                    storage[start.wrapping_add_signed(k * placement.across)] = value;
                }
            }
        }
    }

    /// Some rows of a panel. It may be that of another matrix with the same columns and groups.
    #[inline(always)]
    pub fn rows<T: Pod>(&self, panel: &Panel, rows: Range<usize>) -> &[T] {
        let whole = &cast_slice(&self.values)[panel.before * self.depth..][..panel.stride * self.depth];
        &whole[rows.start * panel.stride..rows.end * panel.stride]
    }
}
