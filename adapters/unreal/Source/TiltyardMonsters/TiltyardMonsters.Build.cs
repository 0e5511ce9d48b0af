using System.IO;
using UnrealBuildTool;

public class TiltyardMonsters : ModuleRules
{
    public TiltyardMonsters(ReadOnlyTargetRules Target) : base(Target)
    {
        PCHUsage = PCHUsageMode.UseExplicitOrSharedPCHs;
        PublicDependencyModuleNames.AddRange(new[] { "Core", "CoreUObject", "Engine", "AIModule" });
        // The core is headers alone, so a module that includes the director needs OpenSSL too.
        PublicDependencyModuleNames.Add("OpenSSL");
        // The core lies beside the plugin, so copy all of adapters/ into the project's Plugins/.
        PublicIncludePaths.Add(Path.Combine(PluginDirectory, "..", "cpp"));
    }
}
