//! A statement's warnings and rejects are raised on the thread that runs it, which tells whose they are.

use std::cell::RefCell;
use std::rc::Rc;

use tine_engine::Event;

use super::Message;

type Hearer = Rc<dyn Fn(Message)>;

thread_local! {
    static HEARER: RefCell<Option<Hearer>> = const { RefCell::new(None) };
}

/// Gives the event to the request that this thread is carrying out, if there is one.
pub(crate) fn pass_on(event: Event) {
    if let Some(hear) = HEARER.with_borrow(Clone::clone) {
        Message::of_event(event).into_iter().for_each(&*hear);
    }
}

pub(super) fn hearing<T>(hear: Hearer, work: impl FnOnce() -> T) -> T {
    /// The thread goes on to serve others, even after a panic.
    struct Forget;
    impl Drop for Forget {
        fn drop(&mut self) {
            HEARER.set(None);
        }
    }
    let _forget = Forget;
    HEARER.set(Some(hear));
    work()
}
