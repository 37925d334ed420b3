//! Fields that are one of a list of words.

use std::sync::LazyLock;

use model::codes::{cm, dat, errno, events, status};
use model::fault::Side;
use model::machine::LinkKind;

use super::fields::Value;
use super::template::{after_letters, squeeze};

/// Squeezed, and longest first.
pub(super) struct Words(Vec<(Vec<u8>, Value)>);

impl Words {
    fn new<T: AsRef<str>>(words: impl IntoIterator<Item = (T, Value)>) -> Self {
        let squeezed = |(word, value): (T, Value)| (squeeze(word.as_ref().as_bytes()), value);
        let mut words: Vec<_> = words.into_iter().map(squeezed).collect();
        words.sort_by_key(|(word, _)| std::cmp::Reverse(word.len()));
        Self(words)
    }

    pub fn readings(&self, text: &[u8], at: usize) -> Vec<(Value, usize)> {
        let reading = |(word, value): &(Vec<u8>, Value)| {
            after_letters(text, at, word).map(|end| (value.clone(), end))
        };
        self.0.iter().find_map(reading).into_iter().collect()
    }
}

/// The calls whose failure a log may report.
pub(super) const CALLS: [&str; 32] = [
    "ibv_get_device_list",
    "ibv_open_device",
    "ibv_query_port",
    "ibv_query_gid",
    "ibv_alloc_pd",
    "ibv_reg_mr",
    "ibv_reg_dmabuf_mr",
    "ibv_create_comp_channel",
    "ibv_create_cq",
    "ibv_create_qp",
    "ibv_create_srq",
    "ibv_create_ah",
    "ibv_modify_qp",
    "ibv_post_send",
    "ibv_post_recv",
    "ibv_post_srq_recv",
    "ibv_fork_init",
    "ibv_dereg_mr",
    "ibv_dealloc_pd",
    "ibv_destroy_cq",
    "ibv_destroy_qp",
    "rdma_create_event_channel",
    "rdma_create_id",
    "rdma_create_ep",
    "rdma_create_qp",
    "rdma_getaddrinfo",
    "rdma_bind_addr",
    "rdma_listen",
    "rdma_resolve_addr",
    "rdma_resolve_route",
    "rdma_connect",
    "rdma_accept",
];

static STATUS: LazyLock<Words> = LazyLock::new(|| {
    Words::new((0..).zip(&status::ALL).flat_map(|(number, row)| {
        let names =
            [row.name.to_owned(), format!("IBV_WC_{}", row.name), format!("IB_WC_{}", row.name)];
        let wordings = row.wordings.iter().map(|words| (*words).to_owned());
        wordings.chain(names).map(move |word| (word, Value::Status(number)))
    }))
});

static ERRNO: LazyLock<Words> = LazyLock::new(|| {
    let both =
        |&(number, name, words)| [(name, Value::Errno(number)), (words, Value::Errno(number))];
    Words::new(errno::ALL.iter().flat_map(both))
});

static CM_EVENT: LazyLock<Words> = LazyLock::new(|| {
    Words::new((0..).zip(cm::EVENTS).map(|(number, name)| (name, Value::Event(number))))
});

static ASYNC_EVENT: LazyLock<Words> = LazyLock::new(|| {
    Words::new((0..).zip(events::ALL).flat_map(|(number, (name, wordings))| {
        wordings.iter().copied().chain([name]).map(move |word| (word, Value::Event(number)))
    }))
});

static DAT_TYPE: LazyLock<Words> = LazyLock::new(|| {
    Words::new(
        (0..).zip(dat::TYPES).skip(1).map(|(number, name)| (name, Value::DatCode(number << 16))),
    )
});

static DAT_EVENT: LazyLock<Words> = LazyLock::new(|| {
    let short = |name: &'static str| {
        name.trim_start_matches("DAT_CONNECTION_EVENT_").trim_start_matches("DAT_ASYNC_ERROR_")
    };
    Words::new(dat::EVENTS.iter().map(|&(number, name)| (short(name), Value::Event(number))))
});

/// UCX's, uDAPL's and the kernel's names for a request.
static REQUEST: LazyLock<Words> = LazyLock::new(|| {
    let sends = [
        ("SEND", "send"),
        ("RDMA_WRITE", "RDMA write"),
        ("RDMA_READ", "RDMA read"),
        ("READ", "RDMA read"),
        ("WRITE", "RDMA write"),
        ("CSWAP", "compare-and-swap"),
        ("COMP_AND_SWAP", "compare-and-swap"),
        ("FETCH_ADD", "fetch-and-add"),
        ("FETCH_AND_ADD", "fetch-and-add"),
        ("NOP", "no-op"),
        ("UMR", "memory key update (UMR)"),
        ("MEMREG", "fast registration"),
        ("FAST REG", "fast registration"),
        ("LOCAL_INV", "local invalidate"),
        ("INV RKEY", "local invalidate"),
    ];
    let sends = sends.map(|(word, name)| (word, Value::Request(Side::Send, Some(name))));
    let receives = ["RECV", "RECEIVE"].map(|word| (word, Value::Request(Side::Recv, None)));
    Words::new(sends.into_iter().chain(receives))
});

static LINK: LazyLock<Words> = LazyLock::new(|| {
    let (roce, infiniband) = (Value::Link(LinkKind::Roce), Value::Link(LinkKind::InfiniBand));
    Words::new([
        ("RoCE", roce.clone()),
        ("Ethernet", roce),
        ("IB", infiniband.clone()),
        ("InfiniBand", infiniband),
    ])
});

static UNLIMITED: LazyLock<Words> =
    LazyLock::new(|| Words::new([("unlimited", Value::Memlock(None))]));

/// The suffixes that a call's variants have.
static VARIANT: LazyLock<Words> = LazyLock::new(|| {
    Words::new(["", "2", "_ex", "_iova", "_iova2"].map(|suffix| (suffix, Value::Nothing)))
});

/// What programs say of a call that failed.
static FAILED: LazyLock<Words> = LazyLock::new(|| {
    let words = [
        "failed",
        "() failed",
        "fail",
        "() fail",
        "error",
        "() error",
        "has failed",
        "returned error",
    ];
    Words::new(words.map(|word| (word, Value::Nothing)))
});

pub(super) fn named(name: &str) -> &'static LazyLock<Words> {
    match name {
        "status-text" => &STATUS,
        "errno-text" => &ERRNO,
        "cm-event" => &CM_EVENT,
        "async-event" => &ASYNC_EVENT,
        "dat-type" => &DAT_TYPE,
        "dat-event" => &DAT_EVENT,
        "request" => &REQUEST,
        "link" => &LINK,
        "unlimited" => &UNLIMITED,
        "variant" => &VARIANT,
        "failed" => &FAILED,
        _ => unreachable!("no field is called {name}"),
    }
}

/// The words of the lists that a wrap may cut.
pub(super) fn words() -> impl Iterator<Item = &'static [u8]> {
    let lists = [&STATUS, &ERRNO, &CM_EVENT, &ASYNC_EVENT, &DAT_TYPE, &REQUEST, &FAILED];
    lists.into_iter().flat_map(|list| list.0.iter().map(|(word, _)| word.as_slice()))
}
