//! A job's storage: its caller's own, or one that follows the configuration.

use std::sync::{Arc, OnceLock};

use spillfold_remote::{Options, Router, Session};
use spillfold_storage::Storage;

use crate::{Cancel, Config, Settings};

#[derive(Clone, Default)]
pub(crate) struct Routing {
    pub given: Option<Arc<dyn Storage>>,
    router: OnceLock<Arc<dyn Storage>>,
    /// It outlives each router, so that an output stays claimed while the configuration changes.
    session: Session,
}

impl Routing {
    pub fn storage(&self, config: &Config, cancel: &Cancel) -> &Arc<dyn Storage> {
        let router = || Arc::new(Router::new(options(config, cancel.clone()), self.session.clone())) as _;
        self.given.as_ref().unwrap_or_else(|| self.router.get_or_init(router))
    }

    /// Has the next use look at the job anew.
    pub fn reconsider(&mut self) {
        self.router.take();
    }
}

fn options(config: &Config, cancel: Cancel) -> Options {
    // A fault in a setting is reported where the setting is used.
    let settings =
        Settings::new(config).or_else(|_| Settings::new(&Config::new())).expect("defaults are valid");
    Options {
        properties: config.keys().map(|key| (key.into(), config.text_or_raw(key))).collect(),
        memory: settings.memory,
        threads: settings.threads,
        temp_dir: settings.temp_dir,
        is_cancelled: Arc::new(move || cancel.is_cancelled()),
    }
}
