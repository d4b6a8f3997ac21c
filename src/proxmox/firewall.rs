//! A VM's firewall. It filters only while the datacenter's firewall is on too.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::request::Request;
use super::{ApiError, Vm, reply};
use crate::keyword::keywords;

keywords! {
    /// What happens to a packet.
    pub enum Action {
        Accept = "ACCEPT",
        Drop = "DROP",
        Reject = "REJECT",
    }
}

keywords! {
    /// Which way a packet goes, seen from the VM.
    pub enum Direction {
        In = "in",
        Out = "out",
    }
}

/// The policies and every rule of one VM.
#[derive(Clone, Debug, PartialEq)]
pub struct Firewall {
    /// For inbound packets that match no rule.
    pub input_policy: Action,
    /// For outbound packets that match no rule.
    pub output_policy: Action,
    /// The first that matches decides.
    pub rules: Vec<Rule>,
}

/// One rule.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// What it does.
    pub verdict: Verdict,
    /// Whether it is switched on.
    pub is_enabled: bool,
    /// The one NIC that it is for, such as `net1`.
    pub interface: Option<String>,
    /// Such as `tcp`.
    pub protocol: Option<String>,
    /// Destination ports, such as `80,2379:2380`.
    pub ports: Option<String>,
    /// Source ports.
    pub source_ports: Option<String>,
    /// Such as `echo-request`.
    pub icmp_type: Option<String>,
    /// Addresses, ranges, aliases or `+set`.
    pub source: Option<String>,
    /// The same for the destination.
    pub destination: Option<String>,
    /// One of Proxmox's named services.
    pub r#macro: Option<Macro>,
    /// The level at which matches are logged.
    pub log: Option<String>,
    /// A note.
    pub comment: Option<String>,
}

/// The name of a macro. Proxmox takes it in any case, and stores its own spelling.
#[derive(Clone, Debug)]
pub struct Macro(pub String);

impl PartialEq for Macro {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

/// What a rule does with the packets that it matches.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Decides itself.
    Filter(Direction, Action),
    /// Stands for the rules of a security group.
    Group(String),
}

#[derive(Deserialize)]
struct Options {
    #[serde(default, deserialize_with = "reply::flag")]
    enable: bool,
    #[serde(default, deserialize_with = "reply::optional_text")]
    dhcp: Option<String>,
    #[serde(default, deserialize_with = "reply::optional_text")]
    ndp: Option<String>,
    policy_in: Option<String>,
    policy_out: Option<String>,
}

impl Options {
    /// For inbound packets, and for outbound ones.
    fn policies(&self) -> [Action; 2] {
        [(&self.policy_in, Action::Drop), (&self.policy_out, Action::Accept)]
            .map(|(text, default)| text.as_ref().and_then(|text| text.parse().ok()).unwrap_or(default))
    }
}

#[derive(Deserialize)]
struct ListedRule {
    r#type: String,
    action: String,
    /// Any number but 0 switches it on.
    #[serde(default, deserialize_with = "reply::optional_text")]
    enable: Option<String>,
    iface: Option<String>,
    #[serde(default, deserialize_with = "reply::optional_text")]
    sport: Option<String>,
    #[serde(rename = "icmp-type", default, deserialize_with = "reply::optional_text")]
    icmp_type: Option<String>,
    digest: Option<String>,
    #[serde(default, deserialize_with = "reply::optional_text")]
    proto: Option<String>,
    #[serde(default, deserialize_with = "reply::optional_text")]
    dport: Option<String>,
    source: Option<String>,
    dest: Option<String>,
    r#macro: Option<String>,
    log: Option<String>,
    #[serde(default, deserialize_with = "reply::optional_text")]
    comment: Option<String>,
}

impl ListedRule {
    /// `None` for one that Proxmox itself cannot use.
    fn rule(&self) -> Option<Rule> {
        let verdict = match self.r#type.as_str() {
            "group" => Verdict::Group(self.action.clone()),
            direction => Verdict::Filter(direction.parse().ok()?, self.action.parse().ok()?),
        };
        Some(Rule {
            verdict,
            is_enabled: self.enable.as_ref().is_some_and(|number| number != "0"),
            interface: self.iface.clone(),
            source_ports: self.sport.clone(),
            icmp_type: self.icmp_type.clone(),
            protocol: self.proto.clone(),
            ports: self.dport.clone(),
            source: self.source.clone(),
            destination: self.dest.clone(),
            r#macro: self.r#macro.clone().map(Macro),
            log: self.log.clone().filter(|level| level != "nolog"),
            comment: self.comment.clone(),
        })
    }
}

impl Vm {
    /// Its firewall; `None` while that is off.
    pub async fn firewall(&self) -> Result<Option<Firewall>, ApiError> {
        let options = self.firewall_options().await?;
        if !options.enable {
            return Ok(None);
        }
        let [input_policy, output_policy] = options.policies();
        Ok(Some(Firewall { input_policy, output_policy, rules: self.firewall_rules().await? }))
    }

    /// Its rules, whether or not its firewall is on.
    pub async fn firewall_rules(&self) -> Result<Vec<Rule>, ApiError> {
        Ok(self.listed_rules().await?.iter().filter_map(ListedRule::rule).collect())
    }

    async fn firewall_options(&self) -> Result<Options, ApiError> {
        self.client.call(&Request::get(self.path(&["firewall", "options"]))).await
    }

    /// Gives the firewall these policies and rules, or switches it off and empties it. Its other options stay.
    pub async fn set_firewall(&self, firewall: Option<&Firewall>) -> Result<(), ApiError> {
        let options = Request::put(self.path(&["firewall", "options"])).repeatable();
        let Some(firewall) = firewall else {
            self.client.run(&options.with("enable", 0)).await?;
            return self.set_rules(&[]).await;
        };
        let (found, ()) = tokio::try_join!(self.firewall_options(), self.set_rules(&firewall.rules))?;
        let policies = [("policy_in", firewall.input_policy), ("policy_out", firewall.output_policy)];
        let policies = policies.into_iter().zip(found.policies()).filter(|((_, new), old)| !found.enable || new != old);
        // A guest needs both for its addresses.
        let unset =
            [("dhcp", &found.dhcp), ("ndp", &found.ndp)].into_iter().filter(|(_, set)| !found.enable && set.is_none());
        let request = options.with_all(policies.map(|(policy, _)| policy)).with_all(unset.map(|(name, _)| (name, 1)));
        self.client.run(&request.with("enable", 1)).await
    }

    /// Rules have only positions, and a new one always lands on top. So the new list goes in backwards above the old
    /// one, which is then removed: at no moment is a wanted rule missing.
    async fn set_rules(&self, wanted: &[Rule]) -> Result<(), ApiError> {
        let mut listed = self.listed_rules().await?;
        if listed.iter().map(ListedRule::rule).eq(wanted.iter().cloned().map(Some)) {
            return Ok(());
        }
        let (old, mut tries, mut grown) = (listed.len(), 0, false);
        loop {
            // Counting what is there, not what was sent, keeps a lost reply from doubling a rule.
            let missing = wanted.iter().rev().nth(listed.len().saturating_sub(old)).filter(|_| !grown);
            grown = missing.is_none();
            let request = match (missing, listed.get(wanted.len())) {
                (Some(rule), _) => self.insertion(rule),
                (None, Some(surplus)) => Request::delete(self.path(&["firewall", "rules", &wanted.len().to_string()]))
                    .with_some("digest", surplus.digest.as_ref()),
                (None, None) => return Ok(()),
            };
            if let Err(error) = self.client.call::<IgnoredAny>(&request).await {
                tries += 1;
                if !self.client.may_retry(tries, &error).await {
                    return Err(error);
                }
            }
            listed = self.listed_rules().await?;
        }
    }

    fn insertion(&self, rule: &Rule) -> Request {
        let (kind, action) = match &rule.verdict {
            Verdict::Filter(direction, action) => (direction.as_str(), action.as_str()),
            Verdict::Group(name) => ("group", name.as_str()),
        };
        Request::post(self.path(&["firewall", "rules"]))
            .with_all([("type", kind), ("action", action)])
            .with("enable", u8::from(rule.is_enabled))
            .with_some("iface", rule.interface.as_ref())
            .with_some("sport", rule.source_ports.as_ref())
            .with_some("icmp-type", rule.icmp_type.as_ref())
            .with_some("proto", rule.protocol.as_ref())
            .with_some("dport", rule.ports.as_ref())
            .with_some("source", rule.source.as_ref())
            .with_some("dest", rule.destination.as_ref())
            .with_some("macro", rule.r#macro.as_ref().map(|name| &name.0))
            .with_some("log", rule.log.as_ref())
            .with_some("comment", rule.comment.as_ref())
    }

    async fn listed_rules(&self) -> Result<Vec<ListedRule>, ApiError> {
        self.client.call(&Request::get(self.path(&["firewall", "rules"]))).await
    }
}
