//! A job's storage: its caller's own, or one that follows the configuration.

use std::sync::{Arc, OnceLock};

use spillfold_remote::{Options, Router, Session};
use spillfold_storage::{Local, Storage};

use crate::{Config, Job, Settings};

#[derive(Clone, Default)]
pub(super) struct Routing {
    given: Option<Arc<dyn Storage>>,
    router: OnceLock<Arc<dyn Storage>>,
    /// It outlives each router, so that an output stays claimed while the configuration changes.
    session: Session,
}

impl Routing {
    /// Has the next use look at the job anew.
    pub fn reconsider(&mut self) {
        self.router.take();
    }
}

impl Job<'_> {
    /// Reads, spills and writes through `storage` rather than the file systems that paths name.
    pub fn with_storage(mut self, storage: Arc<dyn Storage>) -> Self {
        self.routing.given = Some(storage);
        self
    }

    /// Where the job's files are: unless it was [given](Self::with_storage), on the file system that a
    /// path's scheme names, and without one on that of `fs.defaultFS`, or else on this machine.
    pub fn storage(&self) -> &Arc<dyn Storage> {
        let Routing { given, router, session } = &self.routing;
        let new = || Arc::new(Router::new(self.router_options(), session.clone())) as _;
        given.as_ref().unwrap_or_else(|| router.get_or_init(new))
    }

    /// Where a checkpoint is: plain paths there are this machine's.
    pub(crate) fn disk(&self) -> Arc<dyn Storage> {
        self.routing.given.clone().unwrap_or_else(|| Arc::new(Local))
    }

    fn router_options(&self) -> Options {
        let (config, cancel) = (&self.config, self.cancel.clone());
        // A fault in a setting is reported where the setting is used.
        let settings =
            self.configured().or_else(|_| Settings::new(&Config::new())).expect("defaults are valid");
        Options {
            properties: config.keys().map(|key| (key.into(), config.text_or_raw(key))).collect(),
            memory: settings.memory,
            threads: settings.threads,
            temp_dir: settings.temp_dir,
            is_cancelled: Arc::new(move || cancel.is_cancelled()),
        }
    }
}
