use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::control::Control;

/// A share in the run's freeze. If this is the one that froze the run, its last holder thaws it.
pub(crate) struct Freeze {
    control: Arc<Control>,
    engaged: AtomicBool,
}

impl Freeze {
    pub(super) fn new(control: &Arc<Control>) -> Arc<Self> {
        Arc::new(Self { control: control.clone(), engaged: AtomicBool::new(false) })
    }

    pub(super) fn engage(&self) {
        self.engaged.store(self.control.freeze(), Relaxed);
    }
}

impl Drop for Freeze {
    fn drop(&mut self) {
        if *self.engaged.get_mut() {
            self.control.thaw();
        }
    }
}
