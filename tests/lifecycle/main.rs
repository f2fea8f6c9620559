//! The commands as a user runs them: starting, finding each other, and stopping.

mod commands;
mod dlq;
mod refusals;
mod routes;
mod stopping;
mod threads;
