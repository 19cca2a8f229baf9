//! Progress bars, which show only on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use keylane_service::controls::Progress;

/// A bar, or a spinner where the total is unknown. It shows only on a terminal.
pub fn progress(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{bar:30} {percent:>3}%  {msg}"),
        None => (ProgressBar::no_length(), "{spinner} {msg}"),
    };
    bar.set_style(ProgressStyle::with_template(template).expect("the template is fixed"));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar.with_finish(indicatif::ProgressFinish::AndClear)
}

/// Shows a control's progress from the first call on, until it is dropped.
pub fn steps() -> impl FnMut(Progress) {
    let mut shown: Option<ProgressBar> = None;
    move |Progress { done, total }| {
        shown.take_if(|bar| bar.length().is_some() != total.is_some());
        let bar = shown.get_or_insert_with(|| progress(total));
        total.into_iter().for_each(|total| bar.set_length(total));
        bar.set_position(done);
        bar.set_message(
            total.map_or(format!("{done} so far"), |total| format!("{done} of {total}")),
        );
    }
}
