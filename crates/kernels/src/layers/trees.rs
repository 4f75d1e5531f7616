//! Decision trees, packed so that every step is one comparison of integers, and walked several at a time.

use std::array;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use crate::runtime::elements::{self, Float};
use crate::runtime::{sizes, threads};

const LANES: usize = 8; // rows that take their steps in turn, so that none waits for its loads
const GROUPS: usize = 8; // of rows, that go down one tree before the next
const TREES: usize = 20; // that a single row goes down in turn
const HEAD: usize = 7; // slots at the top of a tree, with each of which all rows are compared
const LEAST_WORK: usize = 1 << 13; // steps that are worth a task
const MOST_CUTS: usize = 3; // for one fork

/// How a fork compares a feature with its split.
#[derive(Clone, Copy, Debug)]
pub enum Test {
    Lower,
    LowerEqual,
    Greater,
    GreaterEqual,
    Equal,
    NotEqual,
}

/// A node of a tree as the model has it. A leaf leads to itself.
pub struct Fork<T> {
    pub test: Option<Test>,
    pub feature: usize,
    pub split: T,
    pub if_false: usize,
    pub if_true: usize,
    pub missing_is_true: bool,
}

impl<T: Float> Fork<T> {
    /// Rising thresholds, each with the node for the keys below it; the node for the rest; and whether NaN is high.
    fn cuts(&self) -> (Vec<(T::Key, usize)>, usize, bool) {
        let (no, yes, one) = (self.if_false, self.if_true, T::Key::from(1));
        let is_negated = matches!(self.test, Some(Test::NotEqual));
        let (mut cuts, rest) = match self.test.zip(self.split.key()) {
            None => (vec![], if is_negated { yes } else { no }),
            Some((Test::Lower, key)) => (vec![(key, yes)], no),
            Some((Test::LowerEqual, key)) => (vec![(key + one, yes)], no),
            Some((Test::Greater, key)) => (vec![(key + one, no)], yes),
            Some((Test::GreaterEqual, key)) => (vec![(key, no)], yes),
            Some((Test::Equal, key)) => (vec![(key, no), (key + one, yes)], no),
            Some((Test::NotEqual, key)) => (vec![(key, yes), (key + one, no)], yes),
        };
        let if_nan = if self.missing_is_true || is_negated { yes } else { no };
        if cuts.first().is_none_or(|&(_, lowest)| lowest != if_nan && rest != if_nan) {
            cuts.insert(0, (T::LEAST_KEY + one, if_nan));
        }
        let nan_is_high = cuts[0].1 != if_nan;
        (cuts, rest, nan_is_high)
    }
}

/// A key below the threshold leads to the slot after `next`. A leaf has the least threshold, and is its own `next`.
#[derive(Clone, Copy)]
struct Slot<K> {
    threshold: K,
    /// Where its key starts in a group of rows.
    column: u32,
    next: u32,
}

struct Tree {
    root: u32,
    /// The least and the greatest number of steps to a leaf.
    depths: [usize; 2],
    /// Where its first slots end, and the steps that are left after those.
    head: (u32, [usize; 2]),
    /// Those that its leaves vote for. Boosted trees have one each, however many classes there are.
    targets: Range<usize>,
    /// Where its votes start. Each of its slots has one for each of those targets.
    votes: usize,
}

pub struct Trees<T: Float> {
    trees: Vec<Tree>,
    slots: Vec<Slot<T::Key>>,
    /// The features that forks read, and whether NaN counts as high. There is always one, for the leaves to read.
    columns: Vec<(usize, bool)>,
    votes: Vec<T>,
    targets: usize,
    no_vote: T,
    steps: usize, // for one row, at most
}

fn small(number: usize) -> u32 {
    number.try_into().expect("a forest is too large")
}

impl<T: Float> Trees<T> {
    /// `votes` has a row for each fork. No way down a tree is longer than `depth`.
    pub fn new(forks: &[Fork<T>], roots: &[usize], depth: usize, votes: &[T], no_vote: T) -> Self {
        let targets = votes.len() / forks.len();
        let mut all =
            Self { trees: vec![], slots: vec![], columns: vec![(0, false)], votes: vec![], targets, no_vote, steps: 0 };
        let mut columns = HashMap::from([(all.columns[0], 0)]);
        for &root in roots {
            let start = all.slots.len();
            let leaves = all.add_slots(forks, root, &mut columns);
            let voted = |target: &usize| leaves.iter().any(|(_, leaf)| votes[leaf * targets + target] != no_vote);
            let Some((first, last)) = (0..targets).find(voted).zip((0..targets).rfind(voted)) else { continue };
            let (first_vote, width) = (all.votes.len(), last + 1 - first);
            all.votes.resize(first_vote + (all.slots.len() - start) * width, no_vote);
            for (slot, leaf) in leaves {
                let own = &votes[leaf * targets + first..][..width];
                all.votes[first_vote + (slot - start) * width..][..width].copy_from_slice(own);
            }
            let head = start..all.slots.len().min(start + HEAD);
            let below = head.clone().fold(vec![start], |level, fork| all.descend(level, |slot| slot == fork));
            let [depths, rest] = [vec![start], below].map(|level| all.depths(level, depth * MOST_CUTS));
            all.trees.push(Tree {
                root: small(start),
                depths,
                head: (small(head.end), rest),
                targets: first..last + 1,
                votes: first_vote,
            });
            all.steps += depths[1] + width;
        }
        all
    }

    /// Lays out one tree, level by level. Gives the slot and the fork of each leaf.
    fn add_slots(
        &mut self,
        forks: &[Fork<T>],
        root: usize,
        columns: &mut HashMap<(usize, bool), usize>,
    ) -> Vec<(usize, usize)> {
        let leaf = |slot| Slot { threshold: T::LEAST_KEY, column: 0, next: small(slot) };
        let (mut pending, mut placed) = (VecDeque::from([(self.slots.len(), root)]), HashMap::new());
        let mut leaves = Vec::new();
        self.slots.push(leaf(self.slots.len()));
        while let Some((mut slot, node)) = pending.pop_front() {
            if forks[node].if_true == node && forks[node].if_false == node {
                leaves.push((slot, node));
                continue;
            }
            // Forks may share a child, as the members of a set do.
            let twin = *placed.entry(node).or_insert(slot);
            if twin != slot {
                self.slots[slot] = self.slots[twin];
                continue;
            }
            let (cuts, rest, nan_is_high) = forks[node].cuts();
            let column = *columns.entry((forks[node].feature, nan_is_high)).or_insert_with_key(|&column| {
                self.columns.push(column);
                self.columns.len() - 1
            });
            for (threshold, below) in cuts {
                let next = self.slots.len();
                self.slots[slot] = Slot { threshold, column: small(column * LANES), next: small(next) };
                self.slots.extend([leaf(next), leaf(next + 1)]);
                pending.push_back((next + 1, below));
                slot = next;
            }
            pending.push_back((slot, rest));
        }
        leaves
    }

    fn is_leaf(&self, slot: usize) -> bool {
        self.slots[slot].threshold == T::LEAST_KEY
    }

    /// `level`, with the children of the chosen forks in their place.
    fn descend(&self, level: Vec<usize>, is_chosen: impl Fn(usize) -> bool) -> Vec<usize> {
        let children = |slot: usize| match self.slots[slot].next as usize {
            next if is_chosen(slot) && !self.is_leaf(slot) => [next, next + 1],
            _ => [slot; 2],
        };
        let mut level: Vec<_> = level.into_iter().flat_map(children).collect();
        level.sort_unstable();
        level.dedup();
        level
    }

    fn depths(&self, mut level: Vec<usize>, most: usize) -> [usize; 2] {
        let mut least = usize::MAX;
        for depth in 0..=most {
            if level.extract_if(.., |slot| self.is_leaf(*slot)).count() > 0 {
                least = least.min(depth);
            }
            if level.is_empty() {
                return [least, depth];
            }
            level = self.descend(level, |_| true);
        }
        panic!("a tree is deeper than the model says");
    }

    /// `[rows, targets]`: the votes for each row of `x`, combined in the order of the trees.
    pub fn scores(&self, x: &[T], features: usize, combine: impl Fn(T, T) -> T + Sync) -> Vec<T> {
        let rows = x.len() / features;
        let height = rows.div_ceil((rows.saturating_mul(self.steps) / LEAST_WORK).clamp(1, threads::count()));
        let size = height.next_multiple_of(if height > LANES { LANES } else { 1 }).min(GROUPS * LANES) * self.targets;
        elements::filled(sizes::product(&[rows, self.targets]), self.no_vote, size, &|first, scores| {
            let rows = scores.len() / self.targets;
            let keys = self.keys(&x[first / self.targets * features..][..rows * features], features);
            if rows > LANES / 2 {
                return ByRows { forest: self, keys: &keys, scores, combine: &combine }.dispatch();
            }
            for (lane, scores) in scores.chunks_mut(self.targets).enumerate() {
                self.vote_by_trees(&keys[lane..], scores, &combine);
            }
        })
    }

    /// `[groups, columns, LANES]`
    fn keys(&self, x: &[T], features: usize) -> Vec<T::Key> {
        let group = self.columns.len() * LANES;
        let mut keys = vec![T::LEAST_KEY; x.len().div_ceil(features * LANES) * group];
        for (rows, keys) in x.chunks(features * LANES).zip(keys.chunks_mut(group)) {
            for (lane, row) in rows.chunks(features).enumerate() {
                for (&(feature, nan_is_high), keys) in self.columns.iter().zip(keys.as_chunks_mut::<LANES>().0) {
                    let if_nan = if nan_is_high { T::GREATEST_KEY } else { T::LEAST_KEY };
                    keys[lane % LANES] = row[feature].key().unwrap_or(if_nan);
                }
            }
        }
        keys
    }

    /// One row goes down several trees at a time.
    fn vote_by_trees(&self, keys: &[T::Key], scores: &mut [T], combine: impl Fn(T, T) -> T) {
        for trees in self.trees.chunks(TREES) {
            let widen = |[least, most]: [usize; 2], tree: &Tree| [least.min(tree.depths[0]), most.max(tree.depths[1])];
            let mut lanes = array::from_fn(|lane| trees.get(lane).unwrap_or(&trees[0]).root);
            self.walk::<TREES, 0>(&mut lanes, trees.iter().fold([usize::MAX, 0], widen), keys);
            if let [score] = scores {
                let votes =
                    trees.iter().zip(lanes).map(|(tree, leaf)| self.votes[tree.votes + (leaf - tree.root) as usize]);
                *score = votes.fold(*score, &combine);
                continue;
            }
            for (tree, leaf) in trees.iter().zip(lanes) {
                self.vote(tree, leaf, scores, &combine);
            }
        }
    }

    #[inline(always)]
    fn vote(&self, tree: &Tree, leaf: u32, scores: &mut [T], combine: impl Fn(T, T) -> T) {
        let targets = &tree.targets;
        let ballot = tree.votes + (leaf - tree.root) as usize * targets.len();
        if targets.len() == 1 {
            scores[targets.start] = combine(scores[targets.start], self.votes[ballot]);
            return;
        }
        for (score, &vote) in scores[targets.clone()].iter_mut().zip(&self.votes[ballot..]) {
            *score = combine(*score, vote);
        }
    }

    /// Takes each lane from a slot to a leaf. Its keys lie `STRIDE` after those of the lane before.
    #[inline(always)]
    fn walk<const N: usize, const STRIDE: usize>(
        &self,
        lanes: &mut [u32; N],
        [least, most]: [usize; 2],
        keys: &[T::Key],
    ) {
        assert!((self.columns.len() - 1) * LANES + (N - 1) * STRIDE < keys.len());
        // SAFETY: a lane is at a root, at a `next`, or after the `next` of a fork; `add_slots` has made all of those.
        let slot = |at: u32| unsafe { self.slots.get_unchecked(at as usize) };
        let step = |lanes: &mut [u32; N]| {
            for (lane, at) in lanes.iter_mut().enumerate() {
                let Slot { threshold, column, next, .. } = *slot(*at);
                // SAFETY: the assertion covers the last column.
                *at = next + u32::from(unsafe { *keys.get_unchecked(column as usize + lane * STRIDE) } < threshold);
            }
        };
        (0..least).for_each(|_| step(lanes));
        for _ in 0..(most - least).div_ceil(2) {
            step(lanes);
            step(lanes);
            if lanes.iter().all(|&at| slot(at).next == at) {
                break;
            }
        }
    }
}

/// Groups of rows go down one tree at a time.
struct ByRows<'a, T: Float, F> {
    forest: &'a Trees<T>,
    keys: &'a [T::Key],
    scores: &'a mut [T],
    combine: F,
}

impl<T: Float, F: Fn(T, T) -> T> SimdOp for ByRows<'_, T, F> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { forest, keys, scores, combine } = self;
        let (size, targets) = (forest.columns.len() * LANES, forest.targets);
        let (count, mut groups) = (keys.len() / size, [[0; LANES]; GROUPS]);
        for (number, tree) in forest.trees.iter().enumerate() {
            if let Some(next) = forest.trees.get(number + 1) {
                fetch(isa, &forest.slots[next.root as usize..], (next.root - tree.root) as usize);
                fetch(isa, &forest.votes[next.votes..], next.votes - tree.votes);
            }
            let (end, rest) = tree.head;
            groups.fill([tree.root; LANES]);
            for (here, slot) in (tree.root..).zip(&forest.slots[tree.root as usize..end as usize]) {
                let column = &keys[slot.column as usize..];
                for (number, lanes) in groups[..count].iter_mut().enumerate() {
                    *lanes = past(
                        here,
                        *slot,
                        *lanes,
                        column[number * size..].first_chunk().expect("a column has all lanes"),
                    );
                }
            }
            for (number, lanes) in groups[..count].iter_mut().enumerate() {
                forest.walk::<LANES, 1>(lanes, rest, &keys[number * size..]);
            }
            let leaves = groups.as_flattened();
            if targets == 1 {
                let (own, root) = (&forest.votes[tree.votes..], tree.root);
                let votes = leaves.iter().map(|&leaf| own[(leaf - root) as usize]);
                scores.iter_mut().zip(votes).for_each(|(score, vote)| *score = combine(*score, vote));
                continue;
            }
            for (scores, &leaf) in scores.chunks_mut(targets).zip(leaves) {
                forest.vote(tree, leaf, scores, &combine);
            }
        }
    }
}

/// Brings the start of a tree into the cache. Trees are alike, so `count` is the size of the one before.
#[inline(always)]
fn fetch<I: Isa, T>(isa: I, items: &[T], count: usize) {
    for offset in (0..(count * size_of::<T>()).min(2048)).step_by(64) {
        isa.f32().prefetch(items.as_ptr().wrapping_byte_add(offset).cast());
    }
}

/// Takes those lanes a step on that are at this slot. Near the root, that is faster, because it works on vectors.
#[inline(always)]
fn past<K: Copy + Ord>(here: u32, slot: Slot<K>, lanes: [u32; LANES], keys: &[K; LANES]) -> [u32; LANES] {
    // Without a choice between the old and the new, the compiler makes no masked store.
    let ahead = slot.next.wrapping_sub(here);
    array::from_fn(|k| {
        lanes[k].wrapping_add(
            u32::from(lanes[k] == here).wrapping_neg() & ahead.wrapping_add(u32::from(keys[k] < slot.threshold)),
        )
    })
}
