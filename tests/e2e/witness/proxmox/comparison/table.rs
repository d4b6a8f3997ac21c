//! The file of one topic: requests, each followed by what Proxmox answered.
//!
//! An answer is an indented line of JSON. It begins with `8` or `9` where the two releases disagree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use talos_lab::Pve;

use super::step::Step;

const INDENT: &str = "    ";

/// Each request with its answer.
pub type Transcript = Vec<(String, Value)>;

pub struct Table {
    pub topic: &'static str,
    lines: Vec<Line>,
}

struct Line {
    /// A request, a comment or nothing.
    text: String,
    /// By major version.
    answers: BTreeMap<char, Value>,
}

impl Table {
    pub fn read(topic: &'static str) -> Self {
        let mut lines = Vec::<Line>::new();
        for text in std::fs::read_to_string(path(topic)).unwrap().lines() {
            let Some(answer) = text.strip_prefix(INDENT) else {
                lines.push(Line { text: text.into(), answers: BTreeMap::new() });
                continue;
            };
            let (majors, json) = answer.split_at(answer.find('{').unwrap());
            let majors = if majors.is_empty() { "89" } else { majors.trim() };
            let answers = majors.chars().map(|major| (major, serde_json::from_str(json).unwrap()));
            lines.last_mut().unwrap().answers.extend(answers);
        }
        Self { topic, lines }
    }

    pub fn steps(&self) -> impl Iterator<Item = Step> {
        self.lines.iter().filter(|line| line.is_request()).map(|line| Step::parse(&line.text))
    }

    /// Null stands for an answer that has not been recorded.
    pub fn stored(&self, release: Pve) -> Transcript {
        let requests = self.lines.iter().filter(|line| line.is_request());
        let answers = requests.map(|line| line.answers.get(&major(release)).cloned().unwrap_or_default());
        self.steps().map(|step| step.text).zip(answers).collect()
    }

    /// Replaces one release's answers in the file.
    pub fn record(mut self, release: Pve, transcript: &Transcript) {
        assert!(self.steps().map(|step| step.text).eq(transcript.iter().map(|(request, _)| request.as_str())));
        for (line, (_, answer)) in self.lines.iter_mut().filter(|line| line.is_request()).zip(transcript) {
            line.answers.insert(major(release), answer.clone());
        }
        std::fs::write(path(self.topic), self.lines.iter().map(Line::print).collect::<String>()).unwrap();
    }
}

impl Line {
    fn is_request(&self) -> bool {
        !self.text.is_empty() && !self.text.starts_with('#')
    }

    fn print(&self) -> String {
        let answers = match Vec::from_iter(self.answers.values())[..] {
            [eight, nine] if eight == nine => vec![format!("{INDENT}{nine}\n")],
            _ => self.answers.iter().map(|(major, answer)| format!("{INDENT}{major} {answer}\n")).collect(),
        };
        format!("{}\n{}", self.text, answers.concat())
    }
}

fn path(topic: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/e2e/witness/proxmox/comparison/tables/{topic}.txt"))
}

fn major(release: Pve) -> char {
    match release {
        Pve::V8 => '8',
        Pve::V9 => '9',
    }
}
