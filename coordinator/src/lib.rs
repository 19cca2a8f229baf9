mod console;

pub use console::console;
