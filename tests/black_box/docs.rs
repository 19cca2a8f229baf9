//! The docs hold: their configs are valid, and what they name exists.

use std::path::{Path, PathBuf};

use keylane_config::Config;
use keylane_tests::repository;
use serde_json::Value;

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if !entry.file_type().unwrap().is_dir() {
            found.push(entry.path());
        } else if !name.starts_with('.') && !["target", "node_modules"].contains(&&*name) {
            found.extend(files(&entry.path()));
        }
    }
    found
}

/// Each file with this extension, and its text.
fn texts(extension: &str) -> impl Iterator<Item = (PathBuf, String)> {
    let paths = files(repository()).into_iter();
    let paths = paths.filter(move |path| path.extension().is_some_and(|own| own == extension));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
}

#[test]
fn every_config_in_the_docs_and_examples_is_valid() {
    let (mut checked, mut failures) = (0, Vec::new());
    for path in files(repository()) {
        if path.ends_with("keylane.toml") {
            // A page may show a source without its route, but an example is whole.
            match Config::check(&path) {
                Ok(config) => failures.extend(config.warnings.iter().map(|it| it.in_full())),
                Err(error) => failures.push(error.to_string()),
            }
            checked += 1;
        } else if path.extension().is_some_and(|extension| extension == "md") {
            for rest in std::fs::read_to_string(&path).unwrap().split("```toml\n").skip(1) {
                let error = Config::parse(rest.split("```").next().unwrap(), repository()).err();
                failures.extend(error.map(|error| format!("in {}:\n{error}", path.display())));
                checked += 1;
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    assert!(checked >= 3, "only {checked} configs were found");
}

#[test]
fn the_docs_name_every_key() {
    fn keys(schema: &Value, found: &mut Vec<String>) {
        let named = schema["properties"].as_object().into_iter().flatten();
        found.extend(named.clone().map(|(name, _)| name.clone()));
        let choices = schema["anyOf"].as_array().into_iter().flatten();
        let entries = ["additionalProperties", "items"].into_iter().filter_map(|it| schema.get(it));
        let inner = named.map(|(_, own)| own).chain(choices).chain(entries);
        inner.for_each(|inner| keys(inner, found));
    }
    let mut names = Vec::new();
    keys(&keylane_config::schema(), &mut names);
    let page = std::fs::read_to_string(repository().join("docs/configuration.md")).unwrap();
    let words: Vec<_> = page.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    names.retain(|name| !words.contains(&name.as_str()));
    assert_eq!(names, [""; 0]);
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    let mut broken = Vec::new();
    for (page, text) in texts("md") {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            if !(target.exists() && (heading.is_empty() || has_heading())) {
                broken.push(format!("{link} in {}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_test_that_holds_a_promise_exists() {
    let sources: String = texts("rs").map(|(_, text)| text).collect();
    let page = std::fs::read_to_string(repository().join("docs/guarantees.md")).unwrap();
    let mut named: Vec<_> = page.split('`').skip(1).step_by(2).collect();
    named.retain(|name| name.matches('_').count() > 3);
    assert!(!named.is_empty());

    named.retain(|name| !sources.contains(&format!("fn {name}(")));

    assert_eq!(named, [""; 0]);
}
