//! Lets one aggregator be registered with several engines.

use std::sync::Arc;

use crate::{Aggregator, CombinerAggregator, Emitter, ReducerAggregator, Tuple};

pub(super) struct Shared<T>(pub Arc<T>);

impl<T: CombinerAggregator> CombinerAggregator for Shared<T> {
    type Value = T::Value;

    fn init(&self, tuple: &Tuple) -> T::Value {
        self.0.init(tuple)
    }

    fn combine(&self, a: T::Value, b: T::Value) -> T::Value {
        self.0.combine(a, b)
    }

    fn zero(&self) -> T::Value {
        self.0.zero()
    }
}

impl<T: ReducerAggregator> ReducerAggregator for Shared<T> {
    type Value = T::Value;

    fn init(&self) -> T::Value {
        self.0.init()
    }

    fn reduce(&self, current: T::Value, tuple: &Tuple) -> T::Value {
        self.0.reduce(current, tuple)
    }
}

impl<T: Aggregator> Aggregator for Shared<T> {
    type State = T::State;

    fn init(&self) -> T::State {
        self.0.init()
    }

    fn aggregate(&self, state: &mut T::State, tuple: &Tuple, collector: &mut Emitter) {
        self.0.aggregate(state, tuple, collector);
    }

    fn complete(&self, state: T::State, collector: &mut Emitter) {
        self.0.complete(state, collector);
    }
}
