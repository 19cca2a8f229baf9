//! Reports each problem with an included file at its entry of `include`.

use super::resolver::Resolver;
use crate::file::files::IncludeProblem;

impl Resolver<'_> {
    pub(super) fn includes(&self, problems: &[IncludeProblem]) {
        for IncludeProblem { entry, message, hint, is_mistake } in problems {
            let Some(entry) = self.top.include.items().get(*entry) else { continue };
            match is_mistake {
                true => self.wrong_value(entry, message, *hint),
                false => self.warn_of_value(entry, message.clone(), hint),
            }
        }
    }
}
