//! Writes `crates/abi/src/generated` from the system's rdma-core and uDAPL headers.
//!
//! A package of its own, so that only someone who changes the lists below needs libclang.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bindgen::{Builder, EnumVariation};

const RDMA_HEADERS: &str = "#include <infiniband/verbs.h>\n#include <infiniband/mlx5dv.h>\n#include <infiniband/efadv.h>\n#include <infiniband/umad.h>\n#include <rdma/rdma_cma.h>\n";
const DAT_HEADERS: &str = "#define DAT_EXTENSIONS\n#include <netinet/in.h>\n#include <dat2/udat.h>\n#include <dat2/dat_ib_extensions.h>\n";

const VERBS: &str = "ibv_(get_device_list|free_device_list|get_device_name|open_device|\
    close_device|query_device|query_port|query_gid|alloc_pd|dealloc_pd|reg_mr|dereg_mr|\
    create_comp_channel|destroy_comp_channel|create_cq|destroy_cq|get_cq_event|ack_cq_events|\
    create_qp|modify_qp|query_qp|destroy_qp|create_ah|create_ah_from_wc|destroy_ah|create_srq|\
    destroy_srq|get_async_event|ack_async_event)";
const CM: &str = "rdma_(create_event_channel|destroy_event_channel|create_id|destroy_id|\
    bind_addr|resolve_addr|resolve_route|listen|connect|accept|reject|disconnect|get_cm_event|\
    ack_cm_event|set_option|get_src_port)";
/// rdma-core 22 lacks these functions. They get their own table, because a table loads only if all
/// its functions exist.
const CM_SINCE_23: &str = "rdma_(init_qp_attr|establish)";
const VERBS_SINCE_24: &str = "ibv_qp_to_qp_ex";
const VERBS_SINCE_34: &str = "ibv_reg_dmabuf_mr";
const MLX5: &str = "mlx5dv_(is_supported|create_qp|init_obj)";
const EFA: &str = "efadv_(query_device|create_qp_ex)";
const UMAD: &str = "umad_(init|get_cas_names|get_ca|release_ca|open_port|close_port|register|size|\
    get_mad|status|set_addr|set_pkey|send|recv)";
const DAT: &str = "dat_(ia_openv|ia_query|ia_close|pz_create|pz_free|evd_create|evd_free|\
    evd_dequeue|ep_create|ep_free|ep_connect|ep_disconnect|ep_post_send|ep_post_recv|psp_create|\
    psp_free|cr_query|cr_accept|cr_reject|lmr_create|lmr_free|strerror|\
    cno_create|cno_wait|cno_free|extension_op)";

/// The types to generate. bindgen adds every type that these refer to.
const RDMA_TYPES: &str = "ibv_(access_flags|qp_attr_mask|send_flags|wc_flags|port_attr|device_attr|\
    qp_init_attr|qp_attr|srq_init_attr|async_event|grh|mr|qp_ex|cq_ex)|rdma_cm_event|verbs_context|\
    ibv_(qp_init_attr_mask|qp_create_send_ops_flags|cq_init_attr_mask|create_cq_attr_flags)|\
    mlx5dv_(obj|obj_type|qp_init_attr|qp_init_attr_mask|qp_create_flags)|mlx5_(cqe64|err_cqe)|\
    efadv_(device_attr|qp_init_attr)|umad_ca_t";
const RDMA_CONSTANTS: &str = "RDMA_(UDP_QKEY|OPTION_ID.*)|IBV_LINK_LAYER_.*|IBV_WC_STANDARD_FLAGS|\
    MLX5_(OPCODE_SEND|CQE_SYNDROME_.*|CQE_REQ|INLINE_SEG|INLINE_SCATTER_32|INVALID_LKEY|\
    EXTENDED_UD_AV|SND_DBR|WQE_CTRL_CQ_UPDATE)|EFADV_DEVICE_ATTR_CAPS_.*";
const DAT_TYPES: &str = "DAT_.*";
/// The provider's function table, which only libdat2 itself calls through.
const DAT_PROVIDER_TYPES: &str = "DAT_(IA|CNO|CR|EVD|EP|LMR|RMR|PSP|RSP|CSP|PZ|SRQ|GET|SET|HANDLE)_.*FUNC|DAT_PROVIDER|dat_provider";
const DAT_CONSTANTS: &str = "DAT_(VERSION_.*|IB_.*|TYPE_MASK|SUBTYPE_MASK|CLASS_.*)";

/// The C library's types come from the libc crate.
const SYSTEM_TYPES: &str = "sockaddr.*|pthread_.*|__pthread.*|in6?_addr|__atomic_wide_counter";

fn main() -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates/abi/src/generated");
    let file = |name: &str| folder.join(name).with_extension("rs");
    std::fs::create_dir_all(&folder)?;

    write(layouts(RDMA_HEADERS, RDMA_TYPES, RDMA_CONSTANTS), file("rdma"))?;
    write(library(RDMA_HEADERS, VERBS, "Verbs"), file("libibverbs"))?;
    write(library(RDMA_HEADERS, CM, "Cm"), file("librdmacm"))?;
    write(library(RDMA_HEADERS, CM_SINCE_23, "CmSince23"), file("librdmacm_since_23"))?;
    write(library(RDMA_HEADERS, VERBS_SINCE_24, "VerbsSince24"), file("libibverbs_since_24"))?;
    write(library(RDMA_HEADERS, VERBS_SINCE_34, "VerbsSince34"), file("libibverbs_since_34"))?;
    write(library(RDMA_HEADERS, MLX5, "Mlx5"), file("libmlx5"))?;
    write(library(RDMA_HEADERS, EFA, "Efa"), file("libefa"))?;
    write(library(RDMA_HEADERS, UMAD, "Umad"), file("libibumad"))?;
    let dat = layouts(DAT_HEADERS, DAT_TYPES, DAT_CONSTANTS);
    write(dat.blocklist_type(DAT_PROVIDER_TYPES), file("dat"))?;
    write(library(DAT_HEADERS, DAT, "Dat"), file("libdat2"))?;

    for name in ["rdma", "dat"] {
        let fields = list_fields(&std::fs::read_to_string(file(name))?);
        std::fs::write(file(&format!("{name}_fields")), fields)?;
    }
    Ok(())
}

/// Lists every struct and field that C can name, for the layout test. bindgen's own layout checks
/// hold this machine's sizes, so they would stop the build on a machine where a mutex has another
/// size.
fn list_fields(bindings: &str) -> String {
    let mut list = String::from("layouts! {\n");
    for item in bindings.split("\npub struct ").skip(1) {
        let Some((name, rest)) = item.split_once(" {\n") else { continue };
        let body = rest.lines().take_while(|line| *line != "}");
        let fields = body.filter_map(|line| line.strip_prefix("    pub ")?.split_once(':'));
        let fields: Vec<&str> = fields
            .map(|(field, _)| field)
            .filter(|field| !field.contains("bindgen") && !field.ends_with('_'))
            // bindgen adds this placeholder field to a struct that the header declares but does not
            // define.
            .filter(|field| *field != "_address")
            .collect();
        if !name.contains("bindgen") && !name.contains('\n') && !fields.is_empty() {
            list += &format!("    {name}: {};\n", fields.join(" "));
        }
    }
    list + "}\n"
}

fn common(headers: &str) -> Builder {
    Builder::default()
        .header_contents("headers.h", headers)
        .generate_comments(false)
        .layout_tests(false)
        .default_enum_style(EnumVariation::Consts)
        .prepend_enum_name(false)
}

fn layouts(headers: &str, types: &str, constants: &str) -> Builder {
    common(headers)
        .allowlist_type(types)
        .allowlist_var(constants)
        .blocklist_type(SYSTEM_TYPES)
        .derive_default(true)
        .derive_debug(false)
        .parse_callbacks(Box::new(CopyableSystemTypes))
}

/// Sets bindgen up to generate a struct of function pointers, which is filled when the library is
/// opened.
fn library(headers: &str, functions: &str, name: &str) -> Builder {
    common(headers)
        .allowlist_function(functions)
        .allowlist_recursively(false)
        .dynamic_library_name(name)
        .dynamic_link_require_all(true)
        .wrap_unsafe_ops(true)
}

fn write(builder: Builder, path: PathBuf) -> Result<()> {
    let bindings = builder.generate().context(
        "needs libclang-dev, libibverbs-dev, libibumad-dev, librdmacm-dev and libdapl-dev",
    )?;
    bindings.write_to_file(&path).with_context(|| format!("writing {}", path.display()))
}

#[derive(Debug)]
struct CopyableSystemTypes;

impl bindgen::callbacks::ParseCallbacks for CopyableSystemTypes {
    fn blocklisted_type_implements_trait(
        &self,
        _name: &str,
        derived: bindgen::callbacks::DeriveTrait,
    ) -> Option<bindgen::callbacks::ImplementsTrait> {
        matches!(derived, bindgen::callbacks::DeriveTrait::Copy)
            .then_some(bindgen::callbacks::ImplementsTrait::Yes)
    }
}
