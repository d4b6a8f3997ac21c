//! One line of a table of requests: `TROUBLE: WHO METHOD PATH NAME=VALUE... | FILTER...`.
//!
//! | Part | Meaning |
//! |---|---|
//! | Trouble | If any: `no-quorum`, or `held=LOCK` for a cluster lock that someone else holds |
//! | Who | `token`, `root`, `nobody`, `wrong-token`, `wrong-ticket`, `wrong-csrf`, or the token with fewer or more privileges: `-VM.Audit,SDN.Use`, `+Sys.Modify` |
//! | Path | Under `/nodes/pve1` unless it begins with a slash |
//! | `"NAME=A B\n"` | Quotes keep spaces, and `\n` is a line break |
//! | `{digest}`, `{upid}` | The last one that a reply held |
//! | `{password}`, `{images}` | Root's password, and the factory's folder for one release of Talos |
//! | `file=`, `{sha256}` | The text or the URL of what to upload, and the hash of that or of `url` |
//! | `\| FIELD` | Only these fields of the data count |
//! | `\| FIELD=START` | Only these rows count |
//! | `\| ~TEXT` | Ask until the answer holds this text |
//! | `\| &` | Do not wait for the task |

use std::sync::LazyLock;

use regex::Regex;

use super::trouble::Trouble;
use crate::witness::proxmox::host::NAME;

#[derive(Debug, PartialEq)]
pub enum Caller {
    Token { without: Vec<String>, with: Vec<String> },
    Root,
    Nobody,
    WrongToken,
    WrongTicket,
    WrongCsrf,
}

#[derive(Default)]
pub struct Filter {
    pub fields: Vec<String>,
    pub rows: Vec<(String, String)>,
    pub until: Option<String>,
    pub in_background: bool,
}

pub struct Step {
    /// As written, with single spaces.
    pub text: String,
    pub trouble: Option<Trouble>,
    pub caller: Caller,
    pub method: String,
    pub path: String,
    pub params: Vec<(String, String)>,
    pub filter: Filter,
}

impl Step {
    pub fn parse(line: &str) -> Self {
        static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""[^"]*"|\S+"#).unwrap());
        let written = Vec::from_iter(WORD.find_iter(line).map(|word| word.as_str()));
        let mut words = written.iter().map(|word| word.trim_matches('"').replace(r"\n", "\n")).peekable();
        let trouble = words.next_if(|word| word.ends_with(':')).map(|word| Trouble::parse(word.trim_end_matches(':')));
        let [caller, method, path] = [(); 3].map(|()| words.next().unwrap_or_else(|| panic!("too short: {line}")));
        let path = if path.starts_with('/') { path } else { format!("/nodes/{NAME}/{path}") };
        let params = words.by_ref().take_while(|word| word != "|");
        let params = params.map(|word| pair(&word).unwrap_or_else(|| panic!("{word} has no value: {line}"))).collect();
        Self {
            text: written.join(" "),
            trouble,
            caller: Caller::parse(&caller),
            method,
            path,
            params,
            filter: Filter::parse(words),
        }
    }

    pub fn param(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// The VM whose configuration it may change.
    pub fn vm(&self) -> Option<&str> {
        let rest = self.path.strip_prefix(&format!("/nodes/{NAME}/qemu"))?;
        let id = self.param("newid").or(self.param("vmid")).or(rest.split('/').nth(1));
        id.filter(|_| self.method != "GET" && !rest.contains("/firewall/") && !self.filter.in_background)
    }
}

impl Caller {
    fn parse(word: &str) -> Self {
        let list = |sign| {
            Vec::from_iter(word.strip_prefix(sign).into_iter().flat_map(|list| list.split(',').map(String::from)))
        };
        match word {
            "root" => Self::Root,
            "nobody" => Self::Nobody,
            "wrong-token" => Self::WrongToken,
            "wrong-ticket" => Self::WrongTicket,
            "wrong-csrf" => Self::WrongCsrf,
            _ if word == "token" || word.starts_with(['-', '+']) => Self::Token { without: list('-'), with: list('+') },
            _ => panic!("who is {word}?"),
        }
    }
}

impl Filter {
    fn parse(words: impl Iterator<Item = String>) -> Self {
        let mut filter = Self::default();
        for word in words {
            match (word.strip_prefix('~'), pair(&word)) {
                (Some(text), _) => filter.until = Some(text.into()),
                (_, Some(row)) => filter.rows.push(row),
                _ if word == "&" => filter.in_background = true,
                _ => filter.fields.push(word),
            }
        }
        filter
    }
}

fn pair(word: &str) -> Option<(String, String)> {
    word.split_once('=').map(|(name, value)| (name.into(), value.into()))
}
