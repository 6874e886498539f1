//! Shell completions and the man page, from the definitions of the command line.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::print;
use crate::cli::Arguments;

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "jprof", &mut script);
    print(String::from_utf8(script)?)
}

/// Prints one man page, with a section for each command.
pub fn man_page() -> Result<()> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    let main = Man::new(command.clone());
    let mut title = Vec::new();
    main.render_title(&mut title)?;
    main.render_name_section(&mut title)?;
    let mut page = String::from_utf8(title)? + &sections(&main)?;
    for command in command.get_subcommands() {
        page += &format!(".SH \"JPROF {}\"\n", command.get_name().to_uppercase());
        page += &sections(&Man::new(command.clone()))?.replace("\n.SH ", "\n.SS ");
    }
    print(page)
}

fn sections(man: &Man) -> Result<String> {
    let mut text = Vec::new();
    man.render_synopsis_section(&mut text)?;
    man.render_description_section(&mut text)?;
    man.render_options_section(&mut text)?;
    Ok(String::from_utf8(text)?)
}
