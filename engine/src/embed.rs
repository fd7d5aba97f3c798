//! The short ways for a program to use a topology, and their async forms.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use futures::channel::oneshot;
use futures::stream::{BoxStream, StreamExt, unfold};

use crate::session::Session;
use crate::topology::Step;
use crate::{Arguments, Engine, Error, Options, Outcome, Result, Rows, Subscription, Topology, Update};

/// Waits for a future. `futures::executor::block_on` would panic if the caller is itself within one.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(std::thread::Thread);

    impl std::task::Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let (mut future, waker) = (pin!(future), Arc::new(Unpark(std::thread::current())).into());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => std::thread::park(),
        }
    }
}

/// Does blocking work on Tokio's pool for that, or under any other executor on a thread of its own.
///
/// It gives an async form to any of the engine's methods. Dropping the future does not stop work that has begun.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, outcome) = oneshot::channel();
    let work = move || _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
    match tokio::runtime::Handle::try_current() {
        Ok(tokio) => drop(tokio.spawn_blocking(work)),
        Err(_) => drop(std::thread::Builder::new().spawn(work).map_err(|error| Error::Other(error.into()))?),
    }
    outcome.await.map_err(|_| Error::Interrupted)?.unwrap_or_else(|panic| resume_unwind(panic))
}

impl Engine {
    /// [`open`](Self::open), without blocking.
    pub async fn open_async(path: impl Into<PathBuf>, options: Options) -> Result<Self> {
        let path = path.into();
        unblock(move || Self::open(&path, options)).await
    }

    /// [Stops](Self::stop) the engine and drops it, without blocking.
    pub async fn close_async(self) -> Result<()> {
        unblock(move || self.stop()).await
    }
}

impl Topology {
    /// The rows of the last statement that gives any, such as a `SELECT` or a `CALL`. It blocks.
    pub fn query(&self, sql: &str) -> Result<Rows> {
        let rows = self.execute(sql)?.into_iter().rev().find_map(|outcome| match outcome {
            Outcome::Rows(rows) => Some(rows),
            _ => None,
        });
        rows.ok_or_else(|| Error::Failed("no statement gave rows; use execute for those that give none".into()))
    }

    /// Inserts a batch into a table, or a source with `connector = 'http'`, and gives the number of its rows.
    ///
    /// It blocks until they are durable and every view shows them. Columns go by name, are cast as in an `INSERT`,
    /// and get their defaults if they are left out. If any value does not fit, no row is inserted.
    pub fn push(self: &Arc<Self>, table: &str, batch: &RecordBatch) -> Result<usize> {
        let names: Vec<String> = batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect();
        Session::new(self.clone()).load(table, &names, batch.columns().into())
    }

    /// [`execute`](Self::execute), without blocking.
    pub async fn execute_async(self: &Arc<Self>, text: &str) -> Result<Vec<Outcome>> {
        let (topology, text) = (self.clone(), text.to_string());
        unblock(move || topology.execute(&text)).await
    }

    /// [`query`](Self::query), without blocking.
    pub async fn query_async(self: &Arc<Self>, sql: &str) -> Result<Rows> {
        let (topology, sql) = (self.clone(), sql.to_string());
        unblock(move || topology.query(&sql)).await
    }

    /// [`push`](Self::push), without blocking. If the future is dropped, all or none of the rows are inserted.
    pub async fn push_async(self: &Arc<Self>, table: &str, batch: &RecordBatch) -> Result<usize> {
        let (topology, table, batch) = (self.clone(), table.to_string(), batch.clone());
        unblock(move || topology.push(&table, &batch)).await
    }

    /// [`call`](Self::call). A look-up runs in place, and moves to another thread if it takes over a millisecond.
    pub async fn call_async(self: &Arc<Self>, name: &str, arguments: Arguments<'_>) -> Result<Rows> {
        if let Some(answer) = self.call_quickly(name, arguments) {
            return answer;
        }
        let (topology, name) = (self.clone(), name.to_string());
        let call = move |arguments: Arguments| topology.call(&name, arguments);
        let owned: Box<dyn FnOnce() -> Result<Rows> + Send> = match arguments {
            Arguments::Text(text) => with(text.to_string(), move |text| call(Arguments::Text(text))),
            Arguments::Each(texts) => with(texts.to_vec(), move |texts| call(Arguments::Each(texts))),
            Arguments::Named(named) => with(named.to_vec(), move |named| call(Arguments::Named(named))),
            Arguments::Values(values) => with(values.to_vec(), move |values| call(Arguments::Values(values))),
        };
        unblock(owned).await
    }

    /// [`subscription`](Self::subscription) as a stream, without blocking.
    pub async fn subscription_async(self: &Arc<Self>, view: &str, after: Option<u64>) -> Result<Updates> {
        let (topology, view) = (self.clone(), view.to_string());
        unblock(move || topology.subscription(&view, after).map(Subscription::into_stream)).await
    }
}

fn with<T: Send + 'static, R>(owned: T, run: impl FnOnce(&T) -> R + Send + 'static) -> Box<dyn FnOnce() -> R + Send> {
    Box::new(move || run(&owned))
}

/// A [`Subscription`] as a `Stream`.
pub type Updates = BoxStream<'static, Result<Update>>;

impl Subscription {
    /// The same updates as its iterator gives. The stream never blocks, and loses nothing if a wait is cancelled.
    pub fn into_stream(self) -> Updates {
        let next = async |subscription: Option<Self>| {
            let mut subscription = subscription?;
            loop {
                match unblock(move || Ok((subscription.step(), subscription))).await {
                    Ok((Step::Give(update), rest)) => return Some((update, Some(rest))),
                    Ok((Step::Wait, rest)) => subscription = rest,
                    Ok((Step::End, _)) => return None,
                    Err(error) => return Some((Err(error), None)),
                }
                subscription.changed().await;
            }
        };
        unfold(Some(self), next).fuse().boxed()
    }
}

/// It blocks for each update. It ends after an error, or after the last change once the topology is stopped or killed.
impl Iterator for Subscription {
    type Item = Result<Update>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.step() {
                Step::Give(update) => return Some(update),
                Step::Wait => block_on(self.changed()),
                Step::End => return None,
            }
        }
    }
}
