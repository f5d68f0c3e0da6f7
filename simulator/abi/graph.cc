#include "simulator/abi/graph.h"

#include <algorithm>
#include <map>

#include "simulator/abi/stream.h"
#include "simulator/inner/tally.h"

namespace sim {
namespace {

constexpr auto kStrayGraph =
    std::chrono::seconds(1);  // How long one goes on, unless it is aborted.

constexpr size_t kReservedTasks = 32;  // In each queue of a graph.

struct Model {
  std::shared_ptr<Graph> graph;
  Stream* stream = nullptr;  // Where it last ran.
  uint64_t task = 0;
};

std::mutex graph_mutex;
auto& captures = *new std::set<Graph*>;  // Those that have not ended.
auto& models = *new std::map<aclmdlRI, Model>;
uintptr_t model_handles = 0;  // None is used twice, so that a destroyed one is always caught.

Model ModelFrom(aclmdlRI handle) {
  std::lock_guard lock(graph_mutex);
  const auto found = models.find(handle);
  Require(found != models.end(), "there is no such model", ACL_ERROR_RT_PARAM_INVALID);
  Require(&found->second.graph->context == &Context::Current(),
          "the model belongs to another context", ACL_ERROR_RT_MODEL_CONTEXT);
  return found->second;
}

void Replay(const Graph& graph, Stream& stream) {
  if (std::ranges::any_of(graph.resources, &std::weak_ptr<const void>::expired)) {
    Fault("a graph uses memory that has been freed, or a binary that has been unloaded");
  }
  for (const std::function<void()>& task : graph.tasks) {
    if (&task != &graph.tasks.front() && !stream.Proceed()) {
      return stream.card.strays.Add(&graph, graph.context, Strays::Clock::now() + kStrayGraph);
    }
    task();
  }
}

}  // namespace

Graph::Graph(Context& context, aclmdlRICaptureMode mode)
    : context(context),
      mode(mode),
      saturates(context.card.overflow_mode == ACL_RT_OVERFLOW_MODE_SATURATION) {}

Graph::~Graph() { context.card.queues_taken -= queues; }

void Graph::Add(bool is_short, std::function<void()> task) {
  Require(!invalid, "the capture has been invalidated", ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED);
  tasks.push_back(std::move(task));
  all_short &= is_short;
}

void Graph::Refuse(const char* complaint, int status) {
  invalid = true;
  throw Failure(status, complaint);
}

void RefuseIfCapturing() {
  const Context& context = Context::Current();
  std::lock_guard lock(graph_mutex);
  for (Graph* graph : captures) {
    if (&graph->context != &context || graph->mode == ACL_MODEL_RI_CAPTURE_MODE_RELAXED) continue;
    if (graph->mode == ACL_MODEL_RI_CAPTURE_MODE_GLOBAL ||
        graph->thread == std::this_thread::get_id()) {
      graph->Refuse("a capture forbids blocking copies", ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT);
    }
  }
}

aclError aclmdlRICaptureBegin(aclrtStream handle, aclmdlRICaptureMode mode) {
  return Guard(__func__, [&] {
    Stream& stream = Stream::From(handle);
    Require(mode >= ACL_MODEL_RI_CAPTURE_MODE_GLOBAL && mode <= ACL_MODEL_RI_CAPTURE_MODE_RELAXED,
            "there is no such mode", ACL_ERROR_RT_PARAM_INVALID);
    Require(!stream.capture, "the stream is capturing already", ACL_ERROR_RT_STREAM_CAPTURED);
    stream.context.Check();
    stream.capture = std::make_shared<Graph>(stream.context, mode);
    std::lock_guard lock(graph_mutex);
    captures.insert(stream.capture.get());
  });
}

aclError aclmdlRICaptureEnd(aclrtStream handle, aclmdlRI* model) {
  // The capture is over however this call ends.
  const auto graph = handle ? std::move(static_cast<Stream*>(handle)->capture) : nullptr;
  std::lock_guard lock(graph_mutex);
  captures.erase(graph.get());
  return Guard(__func__, [&] {
    Stream::From(handle);
    Require(graph != nullptr, "the stream is not capturing", ACL_ERROR_RT_STREAM_NOT_CAPTURED);
    Require(graph->mode == ACL_MODEL_RI_CAPTURE_MODE_RELAXED ||
                graph->thread == std::this_thread::get_id(),
            "another thread began the capture", ACL_ERROR_RT_STREAM_CAPTURE_WRONG_THREAD);
    Require(!graph->invalid, "the capture has been invalidated",
            ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED);
    const int queues = 1 + (graph->kernels.size() + graph->copies) / (kQueueDepth - kReservedTasks);
    graph->context.card.TakeQueues(queues);
    graph->queues = queues;
    models[*model = reinterpret_cast<aclmdlRI>(++model_handles)].graph = graph;
  });
}

aclError aclmdlRIExecuteAsync(aclmdlRI handle, aclrtStream stream_handle) {
  return Guard(__func__, [&] {
    Stream& stream = Stream::From(stream_handle);
    const std::shared_ptr<Graph> graph = ModelFrom(handle).graph;
    if (stream.capture) stream.capture->Refuse("graphs do not nest", ACL_ERROR_RT_STREAM_CAPTURED);
    Tally(graph->kernels);
    stream.Submit(graph->all_short, [graph, &stream] { Replay(*graph, stream); });
    const uint64_t task = stream.submitted();
    std::lock_guard lock(graph_mutex);
    models[handle] = {graph, &stream, task};
  });
}

// CANN sends the card a task for this, which a context that has stopped may refuse.
aclError aclmdlRIAbort(aclmdlRI handle) {
  return Guard(__func__, [&] {
    const std::shared_ptr<Graph> graph = ModelFrom(handle).graph;
    graph->context.Check();
    graph->context.card.strays.Stop(graph.get());
  });
}

aclError aclmdlRIDestroy(aclmdlRI handle) {
  return Guard(__func__, [&] {
    // CANN would wait ten seconds before it says so.
    const Model model = ModelFrom(handle);
    Require(model.stream == nullptr || model.stream->Finished(model.task),
            "the model is still running", ACL_ERROR_RT_MODEL_RUNNING);
    std::lock_guard lock(graph_mutex);
    models.erase(handle);
  });
}

}  // namespace sim
