//! Counters that one thread writes and any may read, so counting takes no atomic
//! read-modify-write.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::stats::Histogram;

const MAX_BUCKETS: usize = 20;

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, count: usize) {
        self.0.store(self.get() + count as u64, Ordering::Relaxed);
    }

    #[inline]
    pub fn set(&self, count: usize) {
        self.0.store(count as u64, Ordering::Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

pub struct LiveHistogram {
    bounds: &'static [u64],
    counts: [Counter; MAX_BUCKETS],
    sum: Counter,
}

impl LiveHistogram {
    pub fn new(bounds: &'static [u64]) -> Self {
        assert!(bounds.len() < MAX_BUCKETS);
        Self { bounds, counts: Default::default(), sum: Counter::default() }
    }

    #[inline]
    pub fn record(&self, value: u64) {
        self.counts[self.bounds.iter().take_while(|&&bound| bound < value).count()].add(1);
        self.sum.add(value as usize);
    }

    /// The sum of several that have the same bounds.
    pub fn total<'a>(parts: impl Iterator<Item = &'a Self>) -> Histogram {
        let mut total = Histogram::default();
        for part in parts {
            (total.bounds, total.sum) = (part.bounds, total.sum + part.sum.get());
            total.counts.resize(part.bounds.len() + 1, 0);
            total.counts.iter_mut().zip(&part.counts).for_each(|(all, own)| *all += own.get());
        }
        total
    }
}

/// Declares one thread's counters, each with the name that `ringmq status` gives it, and then any
/// other fields with their first values. The struct shares no cache line.
#[macro_export]
macro_rules! counters {
    (
        $type:ident { $($field:ident: $name:literal,)* }
        $($(#[$doc:meta])* $other:ident: $other_type:ty = $first:expr,)*
    ) => {
        #[repr(align(128))]
        pub struct $type {
            $(pub $field: $crate::counters::Counter,)*
            $($(#[$doc])* pub $other: $other_type,)*
        }

        impl Default for $type {
            fn default() -> Self {
                Self { $($field: Default::default(),)* $($other: $first,)* }
            }
        }

        impl $type {
            pub fn values(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$(($name, self.$field.get()),)*].into_iter()
            }
        }
    };
}
