//! The three kinds of aggregator, with their own types hidden.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Aggregator, CombinerAggregator, Datum, Emitter, ReducerAggregator, Tuple, guarded};
use crate::Failure;

/// Hears of each tuple that is left out, and why.
pub type SetAside<'a> = &'a mut dyn FnMut(&Tuple, String);

/// The outer error is that a value cannot be stored or loaded. The inner one is the user's code failing.
type Attempt<T> = Result<Result<T, String>, Failure>;

/// A combiner or reducer, over stored values. No bytes are the value of no tuples.
pub trait Fold: Send + Sync {
    fn fold(&self, saved: &[u8], tuples: &[Tuple], set_aside: SetAside) -> Result<Vec<u8>, Failure>;
    fn combine(&self, a: &[u8], b: &[u8]) -> Attempt<Vec<u8>>;
    fn result(&self, saved: &[u8]) -> Attempt<Datum>;
}

pub trait Steps: Send + Sync {
    type Value: Serialize + DeserializeOwned + Into<Datum>;

    fn start(&self) -> Self::Value;
    fn step(&self, value: Self::Value, tuple: &Tuple) -> Self::Value;
    fn join(&self, a: Self::Value, b: Self::Value) -> Self::Value;
}

pub struct Combiner<C>(pub C);

impl<C: CombinerAggregator> Steps for Combiner<C> {
    type Value = C::Value;

    fn start(&self) -> C::Value {
        self.0.zero()
    }

    fn step(&self, value: C::Value, tuple: &Tuple) -> C::Value {
        self.0.combine(value, self.0.init(tuple))
    }

    fn join(&self, a: C::Value, b: C::Value) -> C::Value {
        self.0.combine(a, b)
    }
}

pub struct Reducer<R>(pub R);

impl<R: ReducerAggregator> Steps for Reducer<R> {
    type Value = R::Value;

    fn start(&self) -> R::Value {
        self.0.init()
    }

    fn step(&self, value: R::Value, tuple: &Tuple) -> R::Value {
        self.0.reduce(value, tuple)
    }

    fn join(&self, _: R::Value, _: R::Value) -> R::Value {
        unreachable!("a reducer's partial results are tuples, and not values")
    }
}

/// Loads a value, and gives it to the user's code.
fn with_value<S: Steps, T>(steps: &S, saved: &[u8], run: impl FnOnce(S::Value) -> T) -> Attempt<T> {
    let value: Option<S::Value> = match saved {
        [] => None,
        _ => match postcard::take_from_bytes(saved) {
            Ok((value, [])) => value,
            _ => {
                return Err(
                    "its stored value is not of the type that it has now, or postcard cannot read that type".into()
                );
            }
        },
    };
    Ok(guarded(|| run(value.unwrap_or_else(|| steps.start()))))
}

fn stored(outcome: Result<impl Serialize, String>) -> Attempt<Vec<u8>> {
    match outcome {
        Ok(value) => Ok(Ok(postcard::to_stdvec(&Some(value))?)),
        Err(reason) => Ok(Err(reason)),
    }
}

impl<S: Steps> Fold for S {
    fn fold(&self, saved: &[u8], tuples: &[Tuple], set_aside: SetAside) -> Result<Vec<u8>, Failure> {
        let all = |start| tuples.iter().fold(start, |value, tuple| self.step(value, tuple));
        // A panic takes the value with it, so the halves start again from the stored one.
        match (stored(with_value(self, saved, all)?)?, tuples) {
            (Ok(folded), _) => Ok(folded),
            (Err(reason), [] | [_]) => {
                tuples.iter().for_each(|tuple| set_aside(tuple, reason.clone()));
                Ok(saved.into())
            }
            (Err(_), _) => {
                let (first, second) = tuples.split_at(tuples.len() / 2);
                let halfway = self.fold(saved, first, set_aside)?;
                self.fold(&halfway, second, set_aside)
            }
        }
    }

    fn combine(&self, a: &[u8], b: &[u8]) -> Attempt<Vec<u8>> {
        match with_value(self, a, |a| a)? {
            Ok(a) => stored(with_value(self, b, |b| self.join(a, b))?),
            Err(reason) => Ok(Err(reason)),
        }
    }

    fn result(&self, saved: &[u8]) -> Attempt<Datum> {
        with_value(self, saved, Into::into)
    }
}

/// An [`Aggregator`], given all of a group at once.
pub trait Whole: Send + Sync {
    fn run(&self, tuples: &[Tuple], out: &mut Emitter, set_aside: SetAside) -> Result<(), String>;
}

impl<A: Aggregator> Whole for A {
    fn run(&self, tuples: &[Tuple], out: &mut Emitter, set_aside: SetAside) -> Result<(), String> {
        let mut state = guarded(|| self.init())?;
        for tuple in tuples {
            let outcome = out.attempt(|out| {
                self.aggregate(&mut state, tuple, out);
                Ok(())
            });
            outcome.unwrap_or_else(|reason| set_aside(tuple, reason));
        }
        out.attempt(|out| {
            self.complete(state, out);
            Ok(())
        })
    }
}
