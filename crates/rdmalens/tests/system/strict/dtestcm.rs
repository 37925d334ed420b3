use std::time::Duration;

use dropins::dtestcm::{DEFAULT_PROVIDER, DtestcmOptions};
use model::{QpType, Role};

use super::drop_in::{both_ends, is_on};

fn connect(qp_type: QpType, many_listeners: bool, wait: bool) -> String {
    both_ends("waiting for client", |role, console| {
        let options = DtestcmOptions {
            host: (role == Role::Client).then(|| "127.0.1.2".into()),
            provider: DEFAULT_PROVIDER.into(),
            qp_type,
            count: 20,
            burst: 7,
            port: 45248,
            many_listeners,
            wait,
            delay: Duration::ZERO,
            verbose: false,
            timeout: Some(Duration::from_secs(5)),
        };
        dropins::dtestcm::run(&options, Default::default(), &Default::default(), console)
    })
}

/// All cases are in one test, because the side channel has a fixed TCP port.
#[test]
fn it_connects_on_both() {
    if is_on(&["infiniband", "infiniband needs-grh", "iwarp"]) {
        for (many_listeners, wait) in [(false, false), (true, true)] {
            let said = connect(QpType::Rc, many_listeners, wait);
            assert!(said.matches("ALL 20 CONNECTED").count() == 2, "{said}");
            assert!(said.contains("Chose strict0") && said.contains("Chose strict1"), "{said}");
            assert!(!said.contains("Err("), "{said}");
        }
        let said = connect(QpType::Ud, false, false);
        let is_iwarp = std::env::var("STRICT_DEVICE").unwrap() == "iwarp";
        assert_eq!(
            said.contains("ALL 20 CONNECTED") && !said.contains("Err("),
            !is_iwarp,
            "{said}"
        );
        assert_eq!(said.contains("iWARP"), is_iwarp, "{said}");
    }
}
