//! Decision trees, packed so that every step is one comparison of integers, and walked several at a time.

use std::array;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use crate::runtime::elements::{self, Float};
use crate::runtime::{sizes, threads};

const LANES: usize = 8; // walks that take their steps in turn, so that none waits for its loads
const BLOCK: usize = 16 * LANES; // rows that go down one tree before the next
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
            cuts.insert(0, (one, if_nan));
        }
        let nan_is_high = cuts[0].1 != if_nan;
        (cuts, rest, nan_is_high)
    }
}

/// A key below the threshold leads to the slot after `next`. A leaf has the threshold 0, and is its own `next`.
#[derive(Clone, Copy)]
struct Slot<K> {
    threshold: K,
    /// Where its key starts in a group of rows.
    column: u32,
    next: u32,
    /// Where a leaf's votes start.
    ballot: u32,
}

struct Tree {
    root: u32,
    /// The least and the greatest number of steps to a leaf.
    depths: [usize; 2],
    /// Those that its leaves vote for. Boosted trees have one each, however many classes there are.
    targets: Range<usize>,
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
            for (slot, leaf) in leaves {
                all.slots[slot].ballot = small(all.votes.len());
                all.votes.extend(&votes[leaf * targets..][first..=last]);
            }
            let depths = all.depths(start, depth * MOST_CUTS);
            all.trees.push(Tree { root: small(start), depths, targets: first..last + 1 });
            all.steps += depths[1] + last + 1 - first;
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
        let leaf = |slot| Slot { threshold: T::Key::from(0), column: 0, next: small(slot), ballot: 0 };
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
                self.slots[slot] = Slot { threshold, column: small(column * LANES), next: small(next), ballot: 0 };
                self.slots.extend([leaf(next), leaf(next + 1)]);
                pending.push_back((next + 1, below));
                slot = next;
            }
            pending.push_back((slot, rest));
        }
        leaves
    }

    fn depths(&self, root: usize, most: usize) -> [usize; 2] {
        let (mut level, mut least) = (vec![root], usize::MAX);
        for depth in 0..=most {
            let forks = level.iter().filter(|&&slot| self.slots[slot].threshold != T::Key::from(0));
            let mut next: Vec<_> = forks.map(|&slot| self.slots[slot].next as usize).collect();
            if next.len() < level.len() {
                least = least.min(depth);
            }
            if next.is_empty() {
                return [least, depth];
            }
            next.sort_unstable();
            next.dedup();
            level = next.into_iter().flat_map(|slot| [slot, slot + 1]).collect();
        }
        panic!("a tree is deeper than the model says");
    }

    /// `[rows, targets]`: the votes for each row of `x`, combined in the order of the trees.
    pub fn scores(&self, x: &[T], features: usize, combine: impl Fn(T, T) -> T + Sync) -> Vec<T> {
        let rows = x.len() / features;
        let tasks = (rows.saturating_mul(self.steps) / LEAST_WORK).clamp(1, rows);
        let height = if tasks == 1 { rows } else { rows.div_ceil(tasks.min(threads::count())) };
        let size = height.next_multiple_of(if height > LANES { LANES } else { 1 }).min(BLOCK) * self.targets;
        elements::filled(sizes::product(&[rows, self.targets]), self.no_vote, size, &|first, scores| {
            let rows = scores.len() / self.targets;
            let keys = self.keys(&x[first / self.targets * features..][..rows * features], features);
            let (together, alone) = scores.split_at_mut(rows / LANES * LANES * self.targets);
            self.vote_by_rows(&keys, together, &combine);
            for (lane, scores) in alone.chunks_mut(self.targets).enumerate() {
                self.vote_by_trees(&keys[rows / LANES * LANES * self.columns.len() + lane..], scores, &combine);
            }
        })
    }

    /// `[groups, columns, LANES]`
    fn keys(&self, x: &[T], features: usize) -> Vec<T::Key> {
        let group = self.columns.len() * LANES;
        let mut keys = vec![T::Key::from(0); x.len().div_ceil(features * LANES) * group];
        for (number, row) in x.chunks(features).enumerate() {
            let keys = keys[number / LANES * group + number % LANES..].iter_mut().step_by(LANES);
            for (&(feature, nan_is_high), key) in self.columns.iter().zip(keys) {
                *key = row[feature].key().unwrap_or(if nan_is_high { T::GREATEST_KEY } else { T::Key::from(0) });
            }
        }
        keys
    }

    /// Whole groups of rows go down one tree.
    fn vote_by_rows(&self, keys: &[T::Key], scores: &mut [T], combine: impl Fn(T, T) -> T) {
        for tree in if scores.is_empty() { &[] } else { &self.trees[..] } {
            let (mut keys, mut scores) = (keys, &mut *scores);
            while let Some((group, rest)) = scores.split_at_mut_checked(LANES * self.targets) {
                let ballots = self.walk::<1>([tree.root; LANES], tree.depths, keys);
                for (lane, ballot) in ballots.into_iter().enumerate() {
                    self.vote(tree, ballot, &mut group[lane * self.targets..], &combine);
                }
                (keys, scores) = (&keys[LANES * self.columns.len()..], rest);
            }
        }
    }

    /// One row goes down several trees.
    fn vote_by_trees(&self, keys: &[T::Key], scores: &mut [T], combine: impl Fn(T, T) -> T) {
        for trees in self.trees.chunks(LANES) {
            let widen = |[least, most]: [usize; 2], tree: &Tree| [least.min(tree.depths[0]), most.max(tree.depths[1])];
            let roots = array::from_fn(|lane| trees.get(lane).unwrap_or(&trees[0]).root);
            for (tree, ballot) in
                trees.iter().zip(self.walk::<0>(roots, trees.iter().fold([usize::MAX, 0], widen), keys))
            {
                self.vote(tree, ballot, scores, &combine);
            }
        }
    }

    #[inline(always)]
    fn vote(&self, tree: &Tree, ballot: u32, scores: &mut [T], combine: impl Fn(T, T) -> T) {
        if let (1, score) = (tree.targets.end - tree.targets.start, &mut scores[tree.targets.start]) {
            *score = combine(*score, self.votes[ballot as usize]);
            return;
        }
        for (score, &vote) in scores[tree.targets.clone()].iter_mut().zip(&self.votes[ballot as usize..]) {
            *score = combine(*score, vote);
        }
    }

    /// The ballots of the leaves that are reached from these trees' roots. Each lane's keys are `STRIDE` further on.
    #[inline(always)]
    fn walk<const STRIDE: usize>(
        &self,
        roots: [u32; LANES],
        [least, most]: [usize; 2],
        keys: &[T::Key],
    ) -> [u32; LANES] {
        assert!((self.columns.len() - 1) * LANES + (LANES - 1) * STRIDE < keys.len());
        // SAFETY: `add_slots` has made each root, each `next`, and the slot after it unless the threshold is 0.
        let slot = |at: u32| unsafe { self.slots.get_unchecked(at as usize) };
        let step = |lanes: [u32; LANES]| -> [u32; LANES] {
            array::from_fn(|lane| {
                let Slot { threshold, column, next, .. } = *slot(lanes[lane]);
                // SAFETY: the assertion covers the last column.
                next + u32::from(unsafe { *keys.get_unchecked(column as usize + lane * STRIDE) } < threshold)
            })
        };
        let mut lanes = (0..least).fold(roots, |lanes, _| step(lanes));
        for _ in 0..(most - least).div_ceil(2) {
            lanes = step(step(lanes));
            if lanes.iter().all(|&at| slot(at).next == at) {
                break;
            }
        }
        lanes.map(|at| slot(at).ballot)
    }
}
