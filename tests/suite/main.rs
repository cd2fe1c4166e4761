//! Tests of the whole program.

pub mod support;

mod ahead;
mod ask;
mod caches;
mod chat_tokenizer;
mod context;
#[cfg(unix)]
mod disk;
mod engine;
mod families;
mod files;
mod generate;
mod gguf;
mod gguf_tokenizer;
mod gpu;
mod history;
mod hub;
mod hub_faults;
mod hub_gguf;
mod layers;
mod measure;
#[cfg(target_os = "linux")]
mod memory;
mod models;
mod mutations;
mod neighbours;
#[cfg(target_os = "linux")]
mod processors;
mod released;
mod remote;
#[cfg(unix)]
mod remote_dialects;
#[cfg(unix)]
mod remote_llama;
#[cfg(unix)]
mod remote_ollama;
#[cfg(unix)]
mod remote_screen;
#[cfg(all(unix, feature = "server"))]
mod remote_serve;
mod roles;
mod run;
mod sampling;
mod scheduling;
#[cfg(unix)]
mod screen;
#[cfg(unix)]
mod screen_caches;
#[cfg(unix)]
mod screen_draft;
#[cfg(unix)]
mod screen_faults;
mod screen_history;
mod screen_markdown;
mod screen_navigation;
#[cfg(unix)]
mod screen_sampling;
#[cfg(unix)]
mod screen_soak;
#[cfg(unix)]
mod screen_store;
#[cfg(unix)]
mod screen_terminal;
#[cfg(feature = "server")]
mod serve;
#[cfg(feature = "server")]
mod serve_faults;
#[cfg(all(target_os = "linux", feature = "server"))]
mod serve_limits;
#[cfg(feature = "server")]
mod serve_requests;
mod service;
mod service_batching;
mod shell;
mod speculation;
mod state;
mod thinking;
mod tokenize;
mod untrusted_tokenizer;
mod untrusted_weights;
