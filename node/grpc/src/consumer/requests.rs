//! The consumer service's requests, checked and with their defaults filled in.

use std::time::Duration;

use loglane_broker::consume::{
    Chosen, Exit, Interest, MESSAGE_BYTES, Mark, Options, Plan, PlanMember, Request, Reset, Share, Source,
    Start, Target,
};
use loglane_broker::fetch::Isolation;
use loglane_proto::v1::{self, Error, ResetPolicy, consume_request, seek_target, start};

/// Of a group, an instance, a client or an assignor.
const MAX_NAME_BYTES: usize = 255;
const MAX_TOPIC_BYTES: usize = 249;
const MAX_TOKEN_BYTES: usize = 2 * MAX_NAME_BYTES;
const MAX_USER_DATA_BYTES: usize = 64 << 10;
const MAX_WAIT_MS: u32 = 60_000;
/// Kafka's records hold times as signed numbers.
const MAX_TIMEOUT_MS: u32 = i32::MAX as u32;
/// The coordinator hears of progress at this pace, so nothing shorter could be kept.
const MIN_TIMEOUT_MS: u32 = 500;
const MIN_MESSAGE_BYTES: u32 = 4096;
/// However much a client accepts.
const MAX_MESSAGE_BYTES: u32 = 128 << 20;
/// gRPC's default.
const DEFAULT_MESSAGE_BYTES: u32 = 4 << 20;

pub(super) fn start(start: v1::Start, client_host: String) -> Result<Start, Error> {
    let options = options(&start)?;
    let source = match start.source {
        Some(start::Source::Subscription(_)) if start.group.is_empty() => {
            return Err(Error::invalid("group", "a subscription needs one"));
        }
        Some(start::Source::Subscription(it)) => Source::Member(interest("subscription", it)?),
        Some(start::Source::Assignment(it)) => {
            let for_members = [
                ("resume_token", !start.resume_token.is_empty()),
                ("instance_id", !start.instance_id.is_empty()),
                ("max_poll_interval_ms", start.max_poll_interval_ms > 0),
                ("revoke_timeout_ms", start.revoke_timeout_ms > 0),
            ];
            if let Some((field, _)) = for_members.into_iter().find(|&(_, is_set)| is_set) {
                return Err(Error::invalid(field, "it needs a subscription, not an assignment"));
            }
            Source::Manual(chosen("assignment", it)?)
        }
        None => return Err(Error::invalid("subscription", "a consumer needs one, or an assignment")),
    };
    Ok(Start {
        group: optional_name("group", start.group)?,
        source,
        resume: token(start.resume_token)?,
        acknowledged: marks("acknowledged", start.acknowledged)?,
        instance_id: optional_name("instance_id", start.instance_id)?,
        client_id: optional_name("client_id", start.client_id)?.unwrap_or_default(),
        client_host,
        paused: shares("paused", start.paused)?,
        options,
    })
}

fn options(start: &v1::Start) -> Result<Options, Error> {
    let number = |field, value: u32, default: u32, least: u32, most: u32| match value {
        0 => Ok(default),
        _ if (least..=most).contains(&value) => Ok(value),
        _ => Err(Error::invalid(field, format!("it must be from {least} to {most}, or 0 for the default"))),
    };
    let or = |value: u32, default: u32| if value == 0 { default } else { value } as usize;
    let timeout = |field, value, default| number(field, value, default, MIN_TIMEOUT_MS, MAX_TIMEOUT_MS);
    let millis = |ms: u32| Duration::from_millis(ms.into());
    if start.manual_commit && start.auto_commit_interval_ms > 0 {
        return Err(Error::invalid("auto_commit_interval_ms", "it cannot go with manual_commit"));
    }
    let interval = number("auto_commit_interval_ms", start.auto_commit_interval_ms, 5000, 1, MAX_TIMEOUT_MS)?;
    let processing_timeout_ms = timeout("max_poll_interval_ms", start.max_poll_interval_ms, 300_000)?;
    let max_message_bytes = number(
        "max_message_bytes",
        start.max_message_bytes,
        DEFAULT_MESSAGE_BYTES,
        MIN_MESSAGE_BYTES,
        u32::MAX,
    )?;
    Ok(Options {
        reset: match ResetPolicy::try_from(start.reset_policy) {
            Ok(ResetPolicy::Unspecified | ResetPolicy::Latest) => Reset::Latest,
            Ok(ResetPolicy::Earliest) => Reset::Earliest,
            Ok(ResetPolicy::None) => Reset::None,
            Err(unknown) => return Err(Error::invalid("reset_policy", unknown)),
        },
        auto_commit: (!start.manual_commit && !start.group.is_empty()).then(|| millis(interval)),
        session_timeout_ms: Some(timeout("session_timeout_ms", start.session_timeout_ms, 0)?)
            .filter(|&it| it > 0),
        processing_timeout_ms,
        revoke_timeout_ms: timeout("revoke_timeout_ms", start.revoke_timeout_ms, processing_timeout_ms)?,
        min_bytes: number("fetch_min_bytes", start.fetch_min_bytes, 1, 1, MESSAGE_BYTES as u32)? as usize,
        max_wait: millis(number("fetch_max_wait_ms", start.fetch_max_wait_ms, 500, 1, MAX_WAIT_MS)?),
        max_records: or(start.max_poll_records, if start.raw { u32::MAX } else { 500 }),
        window_records: or(start.window_records, if start.raw { u32::MAX } else { 10_000 }),
        window_bytes: or(start.window_bytes, 4 << 20),
        max_message_bytes: max_message_bytes.min(MAX_MESSAGE_BYTES) as usize,
        is_raw: start.raw,
        isolation: if start.read_uncommitted { Isolation::Uncommitted } else { Isolation::Committed },
    })
}

pub(super) fn request(request: v1::ConsumeRequest) -> Result<Request, Error> {
    use consume_request::Request as Wire;
    Ok(
        match request.request.ok_or_else(|| {
            Error::invalid("request", "it is empty, or of a kind that this node does not know")
        })? {
            Wire::Start(_) => return Err(Error::invalid("start", "the stream has started already")),
            Wire::Ack(it) => Request::Ack(marks("ack.positions", it.positions)?),
            Wire::Commit(it) => {
                Request::Commit { id: it.id, marks: marks("commit.positions", it.positions)? }
            }
            Wire::Release(it) => Request::Release {
                claims: each(
                    "release.partitions",
                    it.partitions,
                    |v1::Claim { topic, partition, epoch }| {
                        mark(v1::Position { topic, partition, epoch, offset: 0 })
                    },
                )?,
                marks: marks("release.positions", it.positions)?,
            },
            Wire::Seek(it) => seek(it)?,
            Wire::Pause(it) => Request::Pause(some_shares("pause.partitions", it.partitions)?),
            Wire::Resume(it) => Request::Resume(some_shares("resume.partitions", it.partitions)?),
            Wire::Subscribe(it) => Request::Subscribe(interest("subscribe", it)?),
            Wire::Assign(it) => Request::Assign(chosen("assign", it)?),
            Wire::Plan(it) => Request::Plan(plan(it)),
            Wire::Heartbeat(_) => Request::Heartbeat,
            Wire::Leave(it) => Request::Exit(exit(it)),
        },
    )
}

pub(super) fn exit(leave: v1::Leave) -> Exit {
    if leave.permanently { Exit::Leave } else { Exit::Stop }
}

pub(super) fn seek(seek: v1::Seek) -> Result<Request, Error> {
    let to =
        target(seek.to.unwrap_or_default()).map_err(|(_, problem)| Error::invalid("seek.to", problem))?;
    Ok(Request::Seek { id: seek.id, shares: shares("seek.partitions", seek.partitions)?, to })
}

/// What is wrong with an element of a list: its field, and the problem.
type Flaw = (&'static str, &'static str);

fn each<T, U>(field: &str, list: Vec<T>, check: impl Fn(T) -> Result<U, Flaw>) -> Result<Vec<U>, Error> {
    let checked = list.into_iter().enumerate().map(|(place, element)| {
        check(element)
            .map_err(|(part, problem)| Error::invalid(format_args!("{field}[{place}]{part}"), problem))
    });
    checked.collect()
}

fn target(target: v1::SeekTarget) -> Result<Target, Flaw> {
    use seek_target::Target as Wire;
    match target.target {
        Some(Wire::Offset(offset @ 0..)) => Ok(Target::Offset(offset)),
        Some(Wire::TimestampMs(time @ 0..)) => Ok(Target::Time(time)),
        Some(Wire::Earliest(true)) => Ok(Target::Earliest),
        Some(Wire::Latest(true)) => Ok(Target::FromEnd(0)),
        Some(Wire::Last(count)) => Ok(Target::FromEnd(count)),
        Some(Wire::Offset(_) | Wire::TimestampMs(_)) => Err((".from", "it must not be negative")),
        Some(Wire::Earliest(false) | Wire::Latest(false)) | None => Err((".from", "it names no place")),
    }
}

fn topic(part: &'static str, name: String) -> Result<String, Flaw> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=MAX_TOPIC_BYTES).contains(&name.len()) && name.bytes().all(is_legal) {
        Ok(name)
    } else {
        Err((part, "a topic's name is 1 to 249 letters, digits, dots, underscores and hyphens"))
    }
}

fn mark(v1::Position { topic: name, partition, offset, epoch }: v1::Position) -> Result<Mark, Flaw> {
    match (partition, offset) {
        (..0, _) => Err((".partition", "it must not be negative")),
        (_, ..0) => Err((".offset", "it must not be negative")),
        _ => Ok(Mark { topic: topic(".topic", name)?, partition, epoch, offset }),
    }
}

pub(super) fn marks(field: &str, positions: Vec<v1::Position>) -> Result<Vec<Mark>, Error> {
    each(field, positions, mark)
}

fn share(name: String, partitions: Vec<i32>) -> Result<Share, Flaw> {
    if partitions.iter().any(|&index| index < 0) {
        return Err((".partitions", "none may be negative"));
    }
    Ok(Share { topic: topic(".topic", name)?, partitions })
}

fn shares(field: &str, topics: Vec<v1::TopicPartitions>) -> Result<Vec<Share>, Error> {
    each(field, topics, |it| share(it.topic, it.partitions))
}

fn some_shares(field: &str, topics: Vec<v1::TopicPartitions>) -> Result<Vec<Share>, Error> {
    if topics.is_empty() { Err(Error::invalid(field, "it names no topic")) } else { shares(field, topics) }
}

fn chosen(field: &str, assignment: v1::Assignment) -> Result<Vec<Chosen>, Error> {
    each(&format!("{field}.topics"), assignment.topics, |it| {
        Ok(Chosen { partitions: share(it.topic, it.partitions)?, from: it.from.map(target).transpose()? })
    })
}

fn interest(field: &str, subscription: v1::Subscription) -> Result<Interest, Error> {
    let v1::Subscription { topics, pattern, assignor, custom_assignor, user_data } = subscription;
    let invalid = |part, problem| Err(Error::invalid(format_args!("{field}.{part}"), problem));
    if !assignor.is_empty() && !custom_assignor.is_empty() {
        return invalid("assignor", "it cannot go with custom_assignor");
    } else if !user_data.is_empty() && custom_assignor.is_empty() {
        return invalid("user_data", "it is only for a custom assignor");
    } else if user_data.len() > MAX_USER_DATA_BYTES {
        return invalid("user_data", "it is longer than 64 KiB");
    }
    let assignor = match &*assignor.trim().to_ascii_lowercase().replace(['-', '_'], "") {
        "sticky" => "uniform".into(),
        name => name.into(),
    };
    Ok(Interest {
        topics: each(&format!("{field}.topics"), topics, |name| topic("", name))?,
        pattern,
        assignor,
        custom_assignor: optional_name(&format!("{field}.custom_assignor"), custom_assignor)?
            .unwrap_or_default(),
        user_data,
    })
}

/// The coordinator checks it.
fn plan(plan: v1::Plan) -> Plan {
    let members = plan.members.into_iter().map(|member| {
        let current =
            member.partitions.into_iter().map(|it| Share { topic: it.topic, partitions: it.partitions });
        PlanMember { id: member.member_id, current: current.collect(), ..PlanMember::default() }
    });
    Plan { epoch: plan.group_epoch, members: members.collect() }
}

pub(super) fn token(token: String) -> Result<String, Error> {
    if token.len() > MAX_TOKEN_BYTES {
        Err(Error::invalid("resume_token", "no node has given it out"))
    } else {
        Ok(token)
    }
}

pub(super) fn required_name(field: &str, name: String) -> Result<String, Error> {
    optional_name(field, name)?.ok_or_else(|| Error::invalid(field, "it is missing"))
}

fn optional_name(field: &str, name: String) -> Result<Option<String>, Error> {
    match name.len() {
        0 => Ok(None),
        _ if name.trim().is_empty() => Err(Error::invalid(field, "it is blank")),
        1..=MAX_NAME_BYTES => Ok(Some(name)),
        _ => Err(Error::invalid(field, format!("it is longer than {MAX_NAME_BYTES} bytes"))),
    }
}
