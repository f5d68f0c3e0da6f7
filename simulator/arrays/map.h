// Elementwise work in tiles: broadcasting, strides, threads and 16-bit floats are handled here
// once, so that an operator is one loop over dense arrays.
#pragma once

#include "simulator/arrays/numeric.h"
#include "simulator/arrays/view.h"

namespace sim {

using TileLoop = void (*)(int64_t count, void* out, const void* const* in, const void* context);

// Runs `loop` over tiles of up to three inputs, broadcast to the shape of `out`. With `widen`, the
// loop sees 16-bit floats as float32.
void MapTiles(TileLoop loop, const void* context, const View& out, std::span<const View> in,
              bool widen = true);

// Marks a function whose arithmetic outweighs its memory, so that the widest vectors pay.
template <class Function>
struct Costly : Function {};
template <class Function>
Costly(Function) -> Costly<Function>;

template <class Function, class Loop>
void RunVectorised(const Function&, Loop loop) {
  Vectorised(loop);
}

template <class Function, class Loop>
void RunVectorised(const Costly<Function>&, Loop loop) {
  WidelyVectorised(loop);
}

template <class Result, class Function, class... Ts>
struct MapLoop {
  template <size_t... I>
  static void Run(int64_t count, void* out, const void* const* in, const void* context) {
    const Function& function = *static_cast<const Function*>(context);
    Over(count, static_cast<Result*>(out), function, static_cast<const Ts*>(in[I])...);
  }

  static void Over(int64_t count, Result* to, Function function, const Ts*... from) {
    RunVectorised(function, [=] {
#pragma GCC ivdep  // An input is either apart from the output, or the very same array.
      for (int64_t i = 0; i < count; ++i) to[i] = function(from[i]...);
    });
  }

  template <size_t... I>
  static TileLoop For(std::index_sequence<I...>) {
    return Run<I...>;
  }
};

// out = function(in...), where Result and Ts are the types that `function` works in.
template <class Result, class... Ts, class Function>
void Map(const Function& function, const View& out, std::span<const View> in, bool widen = true) {
  const TileLoop loop = MapLoop<Result, Function, Ts...>::For(std::index_sequence_for<Ts...>{});
  MapTiles(loop, &function, out, in, widen);
}

}  // namespace sim
