//! One pipeline for many teams: included files, missing secrets, `test` and `check --strict`.

mod checks;
mod includes;
mod secrets;
