//! `loglane unsafe-recover`: the way out of a lost majority.

use std::sync::Arc;

use loglane_io::{Backend, RealDisk};
use loglane_lanes::Recovery;

use crate::cli::UnsafeRecover;
use crate::error::Error;
use crate::process::{self, say};

pub fn run(options: UnsafeRecover) -> Result<(), Error> {
    let disk = Arc::new(RealDisk::new(Backend::Plain));
    let recovery =
        process::runtime(Some(1))?.block_on(Recovery::assess(disk, &options.data_dir, &options.lost))?;
    say(format_args!("{recovery}\n"));
    if !options.accept_data_loss {
        return Err(Error::Failed("nothing was changed; to go ahead, add --accept-data-loss".into()));
    }
    recovery.force()?;
    say(format_args!("Done. Start this node again as before; it tells the other survivors."));
    Ok(())
}
