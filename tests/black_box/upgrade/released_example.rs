//! Books payments to accounts, with a Rust function as the action.
//!
//! ```sh
//! cd executor/examples
//! keylane dev --config balances.toml &
//! cargo run --example balances -- balances.toml &
//! curl -d '{"amount":50}' 'localhost:7070/in/payment/ada?wait=10s'
//! ```

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use keylane_executor::{Executor, Failure, Task};
use serde::Deserialize;

#[derive(Deserialize)]
struct Payment {
    amount: i32,
}

#[derive(Default)]
struct Account {
    balance: i64,
    last_seq: u64,
}

/// Stands in for a database that all executors share.
type Accounts = Arc<Mutex<HashMap<String, Account>>>;

async fn book(accounts: Accounts, task: Task) -> Result<(), Failure> {
    let payment: Payment = serde_json::from_slice(task.body()).map_err(Failure::for_good)?;
    let mut accounts = accounts.lock().map_err(Failure::retry)?;
    let account = accounts.entry(task.key().into()).or_default();
    // An event runs again if its executor was lost before the result was stored.
    if task.seq() <= account.last_seq {
        return Ok(());
    }
    let balance = account.balance + i64::from(payment.amount);
    if balance < 0 {
        return Err(Failure::for_good(format!("{} has only {}", task.key(), account.balance)));
    }
    *account = Account { balance, last_seq: task.seq() };
    println!("{}: {balance}", task.key());
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    keylane_executor::run_guard_if_asked();
    let config = std::env::args().nth(1).unwrap_or_else(|| "keylane.toml".into());
    let accounts = Accounts::default();
    Executor::new(config).handler("book", move |task| book(accounts.clone(), task)).run().await
}
