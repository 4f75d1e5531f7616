//! Whether cargo was told to keep off the network, which it does not pass on to build scripts.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

pub fn is_offline() -> bool {
    let by_flag = |argument: &String| {
        matches!(argument.as_str(), "--offline" | "--frozen") || argument.replace(' ', "").ends_with("net.offline=true")
    };
    cargos_arguments().iter().any(by_flag)
        || env::var("CARGO_NET_OFFLINE").ok().or_else(configured).is_some_and(|value| value == "true")
}

#[cfg(unix)]
fn cargos_arguments() -> Vec<String> {
    let cargo = std::os::unix::process::parent_id().to_string();
    let from_ps = |_| std::process::Command::new("ps").args(["-ww", "-o", "args=", "-p", &cargo]).output();
    let (line, separators) = match fs::read(format!("/proc/{cargo}/cmdline")).map_err(from_ps) {
        Ok(line) => (line, ['\0'; 2]),
        Err(listing) => (listing.map(|output| output.stdout).unwrap_or_default(), [' ', '\n']),
    };
    String::from_utf8_lossy(&line).split(separators).take_while(|&word| word != "--").map(String::from).collect()
}

#[cfg(not(unix))]
fn cargos_arguments() -> Vec<String> {
    Vec::new()
}

/// `net.offline` in the nearest configuration file that has it.
fn configured() -> Option<String> {
    let package = env::current_dir().unwrap_or_default();
    let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
    let folders = package.ancestors().map(|folder| folder.join(".cargo")).chain(home);
    folders.flat_map(|folder| ["config", "config.toml"].map(|name| folder.join(name))).find_map(|file| setting(&file))
}

/// Only the table `net` has a key of this name.
fn setting(file: &Path) -> Option<String> {
    let text = fs::read_to_string(file).ok()?.replace([' ', '\t', '\u{feff}'], "");
    let mut entries =
        text.lines().filter_map(|line| line.split('#').next()).flat_map(|line| line.split(['{', ',', '}']));
    entries.find_map(|entry| entry.trim_start_matches("net.").strip_prefix("offline=")).map(String::from)
}
