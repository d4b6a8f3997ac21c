//! Background tasks: most writes answer at once with a task id, and fail only later.

use std::time::Duration;

use serde::Deserialize;

use super::request::{Request, segments};
use super::{ApiError, Client, HostName};
use crate::pace::Pace;

/// How many lines of a failed task's log an error shows.
const LOG_LINES: usize = 15;

/// How long a running task may be out of sight, as while the API restarts.
const MAX_SILENCE: Duration = Duration::from_secs(60);

/// A task's id: `UPID:host:pid:start:time:type:id:user:`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Upid {
    text: String,
    /// Only this host knows the task, and it need not be the one in the request.
    host: HostName,
}

impl TryFrom<String> for Upid {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let host = match text.split(':').collect::<Vec<_>>()[..] {
            ["UPID", host, _, _, _, _, _, _, ..] => host.parse().ok(),
            _ => None,
        };
        Ok(Self { host: host.ok_or("not a task id")?, text })
    }
}

impl Upid {
    /// Whether the task only hands a request to the HA manager.
    pub fn is_for_ha(&self) -> bool {
        matches!(self.text.split(':').nth(5), Some("hastart" | "hastop" | "hamigrate"))
    }
}

#[derive(Deserialize)]
struct Status {
    status: String,
    #[serde(default)]
    exitstatus: String,
}

impl Client {
    /// Sends a request and waits for its task, if it starts one. A repeatable one is sent again if the task fails on a
    /// lock.
    pub(super) async fn run(&self, request: &Request) -> Result<(), ApiError> {
        self.run_task(request).await.map(drop)
    }

    /// The same, and returns that task.
    pub(super) async fn run_task(&self, request: &Request) -> Result<Option<Upid>, ApiError> {
        let mut tries = 0;
        loop {
            let Some(task) = self.call(request).await? else { return Ok(None) };
            tries += 1;
            match self.finish(&task).await {
                Err(error) if request.repeatable && self.may_retry(tries, &error).await => {}
                result => return result.map(|()| Some(task)),
            }
        }
    }

    /// Waits for a task to end. The caller owns the deadline.
    pub(super) async fn finish(&self, task: &Upid) -> Result<(), ApiError> {
        let request = Request::get(segments!["nodes", task.host, "tasks", task.text, "status"]);
        let (pace, mut silence) = (Pace::brisk(), Pace::start());
        let status = loop {
            pace.pause().await;
            match self.call::<Status>(&request).await {
                Ok(Status { status, exitstatus }) if status == "stopped" => break exitstatus,
                Ok(_) => silence = Pace::start(),
                Err(error) if (error.is_undelivered() || error.is_uncertain()) && silence.elapsed() < MAX_SILENCE => {}
                // Whatever the reason, the task itself may be doing fine.
                Err(error) => return Err(ApiError::Uncertain { call: task.text.clone(), cause: error.to_string() }),
            }
        };
        if status == "OK" {
            return Ok(());
        }
        let log = self.log_tail(task).await;
        if status.starts_with("WARNINGS") {
            tracing::warn!("task {} ended with warnings:\n{log}", task.text);
            return Ok(());
        }
        Err(ApiError::Task { upid: task.text.clone(), status, log })
    }

    /// Waits for our running tasks of one type on a host, whatever their outcome: for when a reply with an id was lost.
    pub(super) async fn outlast(&self, host: &HostName, kind: &str) -> Result<(), ApiError> {
        self.outlast_about(host, kind, None).await
    }

    /// The same, for the tasks about one VM or file.
    pub(super) async fn outlast_about(&self, host: &HostName, kind: &str, id: Option<&str>) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        struct Listed {
            upid: Upid,
            r#type: String,
            #[serde(default, deserialize_with = "super::reply::optional_text")]
            id: Option<String>,
        }
        let request = Request::get(segments!["nodes", host, "tasks"]).with("source", "active");
        let matches = |task: &&Listed| task.r#type == kind && (id.is_none() || task.id.as_deref() == id);
        for task in self.call::<Vec<Listed>>(&request).await?.iter().filter(matches) {
            let _ = self.finish(&task.upid).await;
        }
        Ok(())
    }

    async fn log_tail(&self, task: &Upid) -> String {
        #[derive(Deserialize)]
        struct Line {
            t: String,
        }
        let request = Request::get(segments!["nodes", task.host, "tasks", task.text, "log"]).with("limit", 0);
        match self.call::<Vec<Line>>(&request).await {
            Ok(lines) => {
                let tail = lines.iter().skip(lines.len().saturating_sub(LOG_LINES));
                tail.map(|line| format!("  {}", without_url_secrets(&line.t))).collect::<Vec<_>>().join("\n")
            }
            Err(error) => format!("  (not available: {error})"),
        }
    }
}

/// A download's log prints its URL, which can carry a password or a signature.
fn without_url_secrets(line: &str) -> String {
    let words = line.split(' ').map(|word| match url::Url::parse(word) {
        Ok(url) if url.has_host() => format!("{}{}", url.origin().ascii_serialization(), url.path()),
        _ => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_polled_on_the_host_in_its_id() {
        let upid = |text: &str| Upid::try_from(text.to_owned()).map(|upid| upid.host.to_string());
        assert_eq!(upid("UPID:pve2:0000A1B2:00C0FFEE:67000000:imgcopy::tf@pve!lab:").as_deref(), Ok("pve2"));
        for text in ["", "UPID:pve2", "UPID:../x:1:2:3:a:b:c:", "TASK:pve2:1:2:3:a:b:c:"] {
            assert!(upid(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_log_line_loses_the_secrets_in_its_urls() {
        let line = without_url_secrets("downloading https://me:pw@example.com/a.iso?sig=abc to /var/a.iso");
        assert_eq!(line, "downloading https://example.com/a.iso to /var/a.iso");
    }

    #[test]
    fn a_damaged_id_is_refused_or_stays_one_segment_of_its_url() {
        let endpoint: crate::proxmox::Endpoint = "pve".parse().unwrap();
        for text in crate::fuzz::damaged(&["UPID:pve2:0000A1B2:00C0FFEE:67000000:qmstart:100:tf@pve!lab:"]) {
            let Ok(task) = Upid::try_from(text) else { continue };
            let path = segments!["nodes", task.host, "tasks", task.text, "status"];
            let url = endpoint.url(&path);
            let shape = (url.path_segments().map(Iterator::count), url.query(), url.fragment());
            assert_eq!(shape, (Some(7), None, None), "{task:?}");
        }
    }
}
