//! `completions` and `man`: what a shell needs to know of the program, made from the same table as `--help`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::Command;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

#[derive(clap::Args)]
pub struct Man {
    /// Write a page for every command into this folder [default: the main page, to stdout]
    folder: Option<PathBuf>,
}

pub fn completions(Completions { shell }: Completions, mut program: Command) -> anyhow::Result<()> {
    // The script goes to a buffer first, because the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, env!("CARGO_PKG_NAME"), &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn man(Man { folder }: Man, program: Command) -> anyhow::Result<()> {
    let program = program.disable_help_subcommand(true);
    let Some(folder) = folder.map(crate::files::expand_home) else {
        return Ok(clap_mangen::Man::new(program).render(&mut io::stdout())?);
    };
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(program, &folder))
        .with_context(|| format!("cannot write the pages into {}", folder.display()))
}
