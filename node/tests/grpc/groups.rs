//! Groups, administered through nodes that do not coordinate them.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{GroupId, JoinGroupRequest};
use loglane_proto::v1::place::Place::{Latest, Offset};
use loglane_proto::v1::*;

use crate::stubs::*;
use crate::support::{Code, error, now_ms};

/// Each coordinator is alone in its lane, so no election can leave a call in doubt.
fn steady_cluster() -> Cluster {
    Cluster::start(3, &["offsets.topic.replication.factor=1"])
}

/// The coordinator, and another node.
async fn nodes(cluster: &Cluster, group: &str) -> (i32, i32) {
    let request = LocateRequest { groups: vec![group.into()], ..Default::default() };
    let located = async || {
        Some(answer(cluster.admin(1).locate(request.clone()).await).coordinators[0]).filter(|&id| id > 0)
    };
    let coordinator = until("the group has a coordinator", located).await;
    (coordinator, coordinator % 3 + 1)
}

/// Makes a group with one member, whose instance id is "first".
async fn join(cluster: &Cluster, group: &str) {
    let protocol = JoinGroupRequestProtocol::default().with_name("p".into());
    let request = JoinGroupRequest::default()
        .with_group_id(GroupId(group.to_owned().into()))
        .with_group_instance_id(Some("first".into()))
        .with_session_timeout_ms(300_000)
        .with_rebalance_timeout_ms(300_000)
        .with_protocol_type("test".into())
        .with_protocols(vec![protocol]);
    until("the member has joined", async || {
        let code = error(cluster.client(nodes(cluster, group).await.0).call(5, &request).error_code);
        assert!(
            matches!(code, None | Some(Code::NotCoordinator | Code::CoordinatorNotAvailable)),
            "{code:?}"
        );
        code.is_none().then_some(())
    })
    .await;
}

/// Repeats a call that has met an election among the partitions.
async fn settled<T>(mut call: impl AsyncFnMut() -> Result<tonic::Response<T>, tonic::Status>) -> T {
    let is_in_doubt = |status: &tonic::Status| status.code() == tonic::Code::Unavailable;
    answer(
        until("no election gets in the way", async || {
            Some(call().await).filter(|it| !it.as_ref().is_err_and(is_in_doubt))
        })
        .await,
    )
}

#[tokio::test]
async fn group_is_moved_after_a_preview_and_shows_its_lag_in_records_and_time() {
    const HOUR_MS: u64 = 3_600_000;
    let (cluster, group) = (steady_cluster(), unique("group"));
    let topic = cluster.create_topic(2, &[("retention.ms", "36000000")]).name.to_string();
    let old = NewRecord { timestamp_ms: Some(now_ms() - HOUR_MS as i64), partition: Some(1), ..record("v") };
    answer(cluster.producer(1).produce(produce(&topic, vec![old; 5])).await);
    join(&cluster, &group).await;
    let mut admin = cluster.admin(nodes(&cluster, &group).await.1);

    let topics = vec![TopicPartitions { topic: topic.clone(), partitions: Vec::new() }];
    let seek = |place, preview| SeekGroupRequest {
        group: group.clone(),
        topics: topics.clone(),
        to: at(place),
        preview,
    };
    settled(async || admin.seek_group(seek(Offset(2), false)).await).await;
    let preview = settled(async || admin.seek_group(seek(Latest(true), true)).await).await;
    let shifts: Vec<_> = preview.shifts.iter().map(|it| (it.from_offset, it.to_offset)).collect();
    assert_eq!(shifts, [(Some(0), 0), (Some(2), 5)]);

    let describe = |page_token| DescribeGroupRequest {
        group: group.clone(),
        page_size: 1,
        page_token,
        ..Default::default()
    };
    let first = until("the lag is known", async || {
        Some(answer(admin.describe_group(describe(String::new())).await))
            .filter(|it| it.lag.unwrap().records == 3)
    })
    .await;
    let lag = first.lag.unwrap();
    assert!((HOUR_MS..2 * HOUR_MS).contains(&lag.age_ms), "{lag:?}");
    assert!((8 * HOUR_MS..=9 * HOUR_MS).contains(&lag.overtaken_in_ms.unwrap()), "{lag:?}");
    let second = answer(admin.describe_group(describe(first.next_page_token)).await);
    assert_eq!(
        second.partitions.iter().map(|it| (it.partition, it.committed_offset)).collect::<Vec<_>>(),
        [(1, Some(2))]
    );
    assert_eq!(
        refusal(admin.seek_group(SeekGroupRequest { to: None, ..seek(Latest(true), true) }).await),
        invalid("to")
    );
}

#[tokio::test]
async fn member_is_evicted_which_the_history_tells_and_then_its_group_can_be_deleted() {
    let (cluster, group) = (steady_cluster(), unique("group"));
    join(&cluster, &group).await;
    let mut admin = cluster.admin(nodes(&cluster, &group).await.1);
    let describe = DescribeGroupRequest { group: group.clone(), ..Default::default() };
    let members = answer(admin.describe_group(describe.clone()).await).members;
    assert_eq!(
        members.iter().map(|it| (it.instance_id.as_deref(), &*it.client_id)).collect::<Vec<_>>(),
        [(Some("first"), "test")]
    );
    let delete = DeleteGroupRequest { group: group.clone() };
    assert_eq!(refusal(admin.delete_group(delete.clone()).await).0, ErrorReason::GroupNotEmpty);

    let evict = |member: &str| EvictMemberRequest { group: group.clone(), member: member.into() };
    assert_eq!(refusal(admin.evict_member(evict("second")).await).0, ErrorReason::UnknownMember);
    answer(admin.evict_member(evict("first")).await);
    let history = answer(admin.get_group_history(GetGroupHistoryRequest { group: group.clone() }).await);
    assert_eq!(history.rebalances.last().map(|it| it.members), Some(0));
    answer(admin.delete_group(delete).await);
    assert_eq!(refusal(admin.describe_group(describe).await).0, ErrorReason::UnknownGroup);
    assert_eq!(refusal(admin.delete_group(DeleteGroupRequest::default()).await), invalid("group"));
}

#[tokio::test]
async fn listing_pages_through_the_groups_of_all_coordinators() {
    let (cluster, stem) = (steady_cluster(), unique("listed"));
    let groups: Vec<_> = (0..7).map(|number| format!("{stem}-{number}")).collect();
    for group in &groups {
        join(&cluster, group).await;
    }
    until("a pass meets no election", async || {
        let (mut listed, mut page_token) = (Vec::new(), String::new());
        loop {
            let page = answer(
                cluster
                    .admin(2)
                    .list_groups(ListGroupsRequest { page_size: 2, page_token, ..Default::default() })
                    .await,
            );
            assert!(page.groups.len() <= 2);
            listed
                .extend(page.groups.into_iter().map(|it| it.group).filter(|group| group.starts_with(&stem)));
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return (listed == groups).then_some(());
            }
        }
    })
    .await;
}
