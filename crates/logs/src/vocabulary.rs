//! The fields whose value is one phrase from a list.

use std::sync::LazyLock;

use model::codes::dat::{self, ErrorType};
use model::codes::{cm, errno, events, network_direct, status};
use model::fault::Side;
use model::machine::LinkKind;

use crate::fields::FieldValue;
use crate::letters::{after_letters, squeeze};

/// Squeezed phrases with their values. The longest come first, so that none is hidden by its own
/// start.
pub(crate) struct WordList(Vec<(Vec<u8>, FieldValue)>);

impl WordList {
    fn new<T: AsRef<str>>(words: impl IntoIterator<Item = (T, FieldValue)>) -> Self {
        let squeezed = |(word, value): (T, FieldValue)| (squeeze(word.as_ref().as_bytes()), value);
        let mut words: Vec<_> = words.into_iter().map(squeezed).collect();
        words.sort_by_key(|(word, _)| std::cmp::Reverse(word.len()));
        Self(words)
    }

    pub fn readings(&self, text: &[u8], at: usize) -> Vec<(FieldValue, usize)> {
        let reading = |(word, value): &(Vec<u8>, FieldValue)| {
            after_letters(text, at, word).map(|end| (value.clone(), end))
        };
        self.0.iter().find_map(reading).into_iter().collect()
    }
}

/// The calls that the field `{call}` stands for.
const CALLS: [&str; 32] = [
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

static STATUS: LazyLock<WordList> = LazyLock::new(|| {
    WordList::new((0..).zip(&status::ALL).flat_map(|(number, row)| {
        let names =
            [row.name.to_owned(), format!("IBV_WC_{}", row.name), format!("IB_WC_{}", row.name)];
        let wordings = row.wordings.iter().map(|words| (*words).to_owned());
        wordings.chain(names).map(move |word| (word, FieldValue::Status(number)))
    }))
});

static ERRNO: LazyLock<WordList> = LazyLock::new(|| {
    let both = |&(number, name, words)| {
        [(name, FieldValue::Errno(number)), (words, FieldValue::Errno(number))]
    };
    WordList::new(errno::ALL.iter().flat_map(both))
});

static CM_EVENT: LazyLock<WordList> = LazyLock::new(|| {
    let word = |&event: &cm::Event| (<&str>::from(event), FieldValue::Event(event as u32));
    WordList::new(cm::Event::ALL.iter().map(word))
});

static ASYNC_EVENT: LazyLock<WordList> = LazyLock::new(|| {
    WordList::new((0..).zip(events::ALL).flat_map(|(number, (name, wordings))| {
        wordings.iter().copied().chain([name]).map(move |word| (word, FieldValue::Event(number)))
    }))
});

static DAT_TYPE: LazyLock<WordList> = LazyLock::new(|| {
    let word = |&error: &ErrorType| (<&str>::from(error), FieldValue::DatCode(error.code()));
    WordList::new(ErrorType::ALL.iter().map(word))
});

static DAT_EVENT: LazyLock<WordList> = LazyLock::new(|| {
    let short = |name: &'static str| {
        name.trim_start_matches("DAT_CONNECTION_EVENT_").trim_start_matches("DAT_ASYNC_ERROR_")
    };
    let word = |&event: &dat::Event| (short(event.into()), FieldValue::Event(event as u32));
    WordList::new(dat::Event::ALL.iter().map(word))
});

/// The names that UCX, uDAPL and the kernel give to work requests.
static REQUEST: LazyLock<WordList> = LazyLock::new(|| {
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
    let sends = sends.map(|(word, name)| (word, FieldValue::Request(Side::Send, Some(name))));
    let receives = ["RECV", "RECEIVE"].map(|word| (word, FieldValue::Request(Side::Recv, None)));
    WordList::new(sends.into_iter().chain(receives))
});

static LINK: LazyLock<WordList> = LazyLock::new(|| {
    let roce = ["RoCE", "Ethernet"].map(|word| (word, FieldValue::Link(LinkKind::Roce)));
    let infiniband =
        ["IB", "InfiniBand"].map(|word| (word, FieldValue::Link(LinkKind::InfiniBand)));
    WordList::new(roce.into_iter().chain(infiniband))
});

static UNLIMITED: LazyLock<WordList> =
    LazyLock::new(|| WordList::new([("unlimited", FieldValue::Memlock(None))]));

/// The suffixes of the variants of a call, as in `ibv_reg_mr_iova2`.
static VARIANT: LazyLock<WordList> = LazyLock::new(|| {
    WordList::new(["", "2", "_ex", "_iova", "_iova2"].map(|suffix| (suffix, FieldValue::Nothing)))
});

/// The words that programs print after the name of a call that failed.
static FAILED: LazyLock<WordList> = LazyLock::new(|| {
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
    WordList::new(words.map(|word| (word, FieldValue::Nothing)))
});

/// Finds the list of a kind of field.
pub(crate) fn named(kind: &str) -> Option<&'static LazyLock<WordList>> {
    static SIDE: LazyLock<WordList> = LazyLock::new(|| {
        WordList::new(Side::ALL.iter().map(|&side| (side.name(), FieldValue::Request(side, None))))
    });
    Some(match kind {
        "status-text" => &STATUS,
        "errno-text" => &ERRNO,
        "cm-event" => &CM_EVENT,
        "async-event" => &ASYNC_EVENT,
        "dat-type" => &DAT_TYPE,
        "dat-event" => &DAT_EVENT,
        "request" => &REQUEST,
        "side" => &SIDE,
        "link" => &LINK,
        "unlimited" => &UNLIMITED,
        "variant" => &VARIANT,
        "failed" => &FAILED,
        _ => return None,
    })
}

/// If `kind` is a choice, gives its texts with their values. A choice is written out as `a|b`, or
/// is one of the named lists here. Unlike other fields, it can begin a template.
pub(crate) fn choices(kind: &str) -> Option<Vec<(String, FieldValue)>> {
    Some(match kind {
        "call" => CALLS.map(|call| (call.into(), FieldValue::Call(call.into()))).into(),
        // The words for the other statuses, such as "fatal error", are everyday English.
        "status-phrase" => [1, 2, 4, 5, 6, 8, 9, 10, 11, 12, 13]
            .map(|code| (status::ALL[code].wordings[0].into(), FieldValue::Status(code as u32)))
            .into(),
        "dat-error" => {
            let routine = [ErrorType::Abort, ErrorType::QueueEmpty, ErrorType::NotImplemented];
            let failures = ErrorType::ALL.iter().filter(|it| !routine.contains(it));
            failures.map(|it| (it.to_string(), FieldValue::DatCode(it.code()))).collect()
        }
        "nd-error" => {
            let failures = network_direct::ALL.iter().filter(|status| status.cause.is_some());
            let names = failures.map(|it| (it.name, it.code)).chain(network_direct::ALIASES);
            names.map(|(name, code)| (name.into(), FieldValue::NdStatus(code))).collect()
        }
        "mthca-row" => {
            (0..8).map(|row| (format!("[{:2x}]", row * 4), FieldValue::Row(row))).collect()
        }
        _ if kind.contains('|') => {
            kind.split('|').map(|it| (it.into(), FieldValue::Nothing)).collect()
        }
        _ => return None,
    })
}

/// Gives the squeezed phrases that are long enough for a wrap to cut them.
pub(crate) fn all_words<'a>() -> impl Iterator<Item = &'a [u8]> {
    let lists = [&STATUS, &ERRNO, &CM_EVENT, &ASYNC_EVENT, &DAT_TYPE, &REQUEST, &FAILED];
    lists.into_iter().flat_map(|list| list.0.iter().map(|(word, _)| word.as_slice()))
}
