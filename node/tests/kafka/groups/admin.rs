//! ListGroups, DescribeGroups and DeleteGroups.

use kafka_protocol::messages::ListGroupsRequest;

use super::member::{Member, new_group};
use crate::support::*;

#[test]
fn group_is_listed_and_described_at_every_version() {
    let cluster = Cluster::shared();
    let mut a = Member::alone(&cluster);
    for version in 0..=5 {
        let listed = a.client.call(version, &ListGroupsRequest::default()).groups;
        let group = listed.iter().find(|it| it.group_id == a.group).unwrap();
        assert_eq!(&*group.protocol_type, "consumer");
        assert_eq!(&*group.group_state, if version >= 4 { "Stable" } else { "" });
        assert_eq!(&*group.group_type, if version >= 5 { "classic" } else { "" });
    }
    for (state, kind, expected) in
        [("STABLE", "Classic", true), ("Empty", "classic", false), ("Stable", "share", false)]
    {
        let request = ListGroupsRequest::default()
            .with_states_filter(vec![state.into()])
            .with_types_filter(vec![kind.into()]);
        assert_eq!(a.client.call(5, &request).groups.iter().any(|it| it.group_id == a.group), expected);
    }
    for version in 0..=6 {
        let group = a.describe(version);
        assert_eq!(
            [&*group.group_state, &*group.protocol_type, &*group.protocol_data],
            ["Stable", "consumer", "range"]
        );
        assert_eq!(group.authorized_operations, if version >= 3 { 0b1101_0100_1000 } else { i32::MIN });
        let [member] = &group.members[..] else { panic!("{:?}", group.members) };
        assert_eq!((&member.member_id, &*member.client_id), (&a.id, "test"));
        assert_eq!(*member.client_host, format!("/{}", a.client.socket.local_addr().unwrap().ip()));
        assert_eq!(
            (&member.member_metadata, &member.member_assignment[..]),
            (&a.subscription(), a.id.as_bytes())
        );
    }
}

#[test]
fn empty_group_is_deleted_with_its_offsets_at_every_version() {
    let cluster = Cluster::shared();
    let topic = cluster.create_topic(2, &[]);
    for version in 0..=3 {
        let mut a = Member::new(&cluster, &new_group(), &topic);
        a.settle();
        assert_eq!((a.commit(1), a.delete_group(version)), (None, Some(Code::NonEmptyGroup)));
        a.leave();
        assert_eq!(&*a.describe(6).group_state, "Empty");
        assert_eq!((a.delete_group(version), a.committed()), (None, None));
        assert_eq!(a.delete_group(version), Some(Code::GroupIdNotFound));
        for (version, expected) in [(5, None), (6, Some(Code::GroupIdNotFound))] {
            let group = a.describe(version);
            assert_eq!((error(group.error_code), &*group.group_state), (expected, "Dead"));
        }
    }
}
