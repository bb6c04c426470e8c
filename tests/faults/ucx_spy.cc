#include "tests/faults/ucx_spy.h"

#include <dlfcn.h>
#include <ucp/api/ucp.h>

namespace {

template <typename Function>
Function* Find(const char* library, const char* name) {
  return reinterpret_cast<Function*>(
      dlsym(dlopen(library, RTLD_NOW | RTLD_NOLOAD), name));
}

bool HasAGpuCurrent() {
  int (*get_current)(void**) = nullptr;
  Find<int(const char*, void*, int, uint64_t, void*)>(
      "libcuda.so.1", "cuGetProcAddress_v2")("cuCtxGetCurrent", &get_current,
                                             4000, 0, nullptr);
  void* context = nullptr;
  return get_current(&context) == 0 && context != nullptr;
}

}  // namespace

#define REAL(name) Find<decltype(name)>("libucp.so.0", #name)

extern "C" {

tensorpipe_like::test::UcxCounts tpl_ucx_counts;

ucs_status_t ucp_context_query(ucp_context_h context_p,
                               ucp_context_attr_t* attr) {
  const ucs_status_t status = REAL(ucp_context_query)(context_p, attr);
  attr->memory_types |= UCS_BIT(UCS_MEMORY_TYPE_CUDA);
  return status;
}

ucs_status_t ucp_mem_map(ucp_context_h context,
                         const ucp_mem_map_params_t* params,
                         ucp_mem_h* memh_p) {
  ++tpl_ucx_counts.registrations;
  return REAL(ucp_mem_map)(context, params, memh_p);
}

ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memh) {
  ++tpl_ucx_counts.deregistrations;
  return REAL(ucp_mem_unmap)(context, memh);
}

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void* buffer, size_t count,
                                  ucp_tag_t tag,
                                  const ucp_request_param_t* param) {
  ++tpl_ucx_counts.sends;
  tpl_ucx_counts.last_sent = buffer;
  if ((param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMH) != 0) {
    ++tpl_ucx_counts.registered_sends;
  }
  if ((param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE) == 0) {
    if (HasAGpuCurrent()) ++tpl_ucx_counts.sends_with_a_gpu_current;
    return UCS_STATUS_PTR(UCS_ERR_UNSUPPORTED);
  }
  if (tpl_ucx_counts.swallows) return nullptr;
  return REAL(ucp_tag_send_nbx)(ep, buffer, count, tag, param);
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t* params,
                           ucp_ep_h* ep_p) {
  if ((params->field_mask & UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE) != 0 &&
      params->err_mode == UCP_ERR_HANDLING_MODE_PEER) {
    ++tpl_ucx_counts.endpoints_that_handle_errors;
  }
  return REAL(ucp_ep_create)(worker, params, ep_p);
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep,
                                  const ucp_request_param_t* param) {
  if ((param->flags & UCP_EP_CLOSE_FLAG_FORCE) != 0) {
    ++tpl_ucx_counts.endpoints_closed_by_force;
  }
  return REAL(ucp_ep_close_nbx)(ep, param);
}

void ucp_worker_destroy(ucp_worker_h worker) {
  REAL(ucp_worker_destroy)(worker);
  ++tpl_ucx_counts.workers_destroyed;
}

}  // extern "C"
